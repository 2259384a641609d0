"""Neither backend runs a kernel's old code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytensor
import pytensor.tensor as pt
import pytest

import likebayes_pm as lb
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.ops import KernelOp, Kernels

HELPER = """
from likebayes_pm.core.kernels import inner_kernel

@inner_kernel
def factor():
    return {}
"""
CALLERS = """
import numba
from likebayes_pm.core.kernels import kernel, linked
from likebayes_pm.core.trial_helper import factor

@kernel
def importing(x):
    return factor() * x

call = linked(importing, [numba.float64])

@kernel
def linking(x):
    return call((x,))
"""
CLOSURE = """
from likebayes_pm.core.kernels import kernel

def capturing(helper):
    return kernel(lambda x: helper() * x)
"""
SCRIPT = """
from likebayes_pm.core.trial_callers import factor, importing, linking
from likebayes_pm.core.trial_closure import capturing
for function in (importing, linking, capturing(factor)):
    print(function(1.0), "cached" if function.stats.cache_hits else "compiled")
"""


@pytest.mark.parametrize("backend", ["fast", "stock"])
def test_an_edit_to_a_helper_reaches_every_kind_of_caller(tmp_path, backend):
    skipped = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(lb.__file__).parent, tmp_path / "likebayes_pm", ignore=skipped)
    (package / "core/trial_callers.py").write_text(CALLERS)
    (package / "core/trial_closure.py").write_text(CLOSURE)
    settings = {"LIKEBAYES_BACKEND": backend, "LIKEBAYES_CACHE_DIR": str(tmp_path / "cache")}

    def run(factor):
        (package / "core/trial_helper.py").write_text(HELPER.format(factor))
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | settings, text=True
        ).splitlines()

    assert run(2.0) == ["2.0 compiled"] * 3
    assert run(2.0) == ["2.0 cached"] * 3
    assert run(3.0) == ["3.0 compiled"] * 3
    assert not list(package.rglob("*.nbi"))  # nothing is written to the install


def test_a_kernel_defined_again_in_a_notebook_replaces_the_first():
    x = pt.dscalar()
    for factor in (2.0, 3.0):
        cell = {"__name__": "__main__"}
        exec(f"def scaled(x): return {factor} * x", cell)

        class Scaled(KernelOp):
            signature = "f8()->f8()"
            kernels = Kernels(kernel(cell["scaled"]))

        assert pytensor.function([x], Scaled()(x), mode="NUMBA")(1.0) == factor
