"""Upgrades and extras. Whole installs are checked by .ci/installs."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import likebayes_pm as lb
from likebayes_pm.core.parallel import parallel_map

ROOT = Path(__file__).resolve().parents[1]

HELPER = """
from likebayes_pm.core.kernels import kernel

@kernel
def factor():
    return {}
"""
KERNEL = """
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.trial_helper import factor

@kernel
def scaled(x):
    return factor() * x
"""
CALLS = {
    "kernel": "value = scaled(1.0)",
    "graph": """
import pytensor, pytensor.tensor as pt
from likebayes_pm.core.ops import KernelOp

class Scaled(KernelOp):
    signature = "f8()->f8()"
    def kernel(self):
        return scaled

x = pt.dscalar()
value = pytensor.function([x], Scaled()(x), mode="NUMBA")(1.0)
""",
}


@pytest.mark.parametrize("call", ["kernel", pytest.param("graph", marks=pytest.mark.slow)])
def test_an_upgrade_never_runs_a_stale_kernel(tmp_path, call):
    package = shutil.copytree(
        ROOT / "likebayes_pm", tmp_path / "likebayes_pm", ignore=lambda *_: ["__pycache__"]
    )
    (package / "core/trial_kernel.py").write_text(KERNEL)
    code = f"from likebayes_pm.core.trial_kernel import scaled\n{CALLS[call]}\n"
    code += "print(value, 'cached' if scaled.stats.cache_hits else 'compiled')"
    caches = {
        "LIKEBAYES_CACHE_DIR": str(tmp_path / "kernels"),
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}",
    }

    def run(factor):
        # The hardest upgrade to notice: only a helper in another file changes, keeping its size and date.
        (helper := package / "core/trial_helper.py").write_text(HELPER.format(factor))
        os.utime(helper, (1e9, 1e9))
        command = [sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | caches, text=True).strip()

    assert [run(2.0), run(3.0), run(2.0)] == ["2.0 compiled", "3.0 compiled", "2.0 cached"]


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(lb.LikebayesError, match=r"needs the package distributed.*pip install .*\[cluster\]"):
        parallel_map(abs, [1], client="inproc://none")


def test_every_extra_that_a_message_names_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    sources = "".join(path.read_text() for path in (ROOT / "likebayes_pm").rglob("*.py"))
    named = {part.split('"')[0] for part in sources.split(' extra="')[1:]}
    assert named
    assert named <= extras.keys()
