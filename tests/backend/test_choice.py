"""Which backend runs, and that the two agree."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

import likebayes_pm as lb
from likebayes_pm._backend import choice

choose = choice.chosen_backend.__wrapped__


@pytest.fixture
def installed(monkeypatch):
    versions = {library: tested[-1] for library, tested in choice.TESTED.items()}
    monkeypatch.setattr(metadata, "version", versions.__getitem__)
    monkeypatch.delenv("LIKEBAYES_BACKEND", raising=False)
    return versions


@pytest.mark.parametrize("library", ["numba", "pytensor", "nutpie"])
def test_an_untested_version_selects_the_stock_backend_and_says_so(installed, caplog, library):
    assert (choose(), caplog.text) == ("fast", "")
    installed[library] += "1"
    assert choose() == "stock"
    assert f"{library} {installed[library]}" in caplog.text


@pytest.mark.parametrize("version", [choice.TESTED["numba"][-1], "9.9"])
@pytest.mark.parametrize("asked", ["stock", "fast"])
def test_the_environment_has_the_last_word(installed, monkeypatch, caplog, asked, version):
    installed["numba"] = version
    monkeypatch.setenv("LIKEBAYES_BACKEND", asked)
    assert (choose(), caplog.text) == (asked, "")


def test_an_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setenv("LIKEBAYES_BACKEND", "jax")
    with pytest.raises(lb.InputError, match="LIKEBAYES_BACKEND is 'jax'"):
        choose()


def printed(script, backend):
    environment = os.environ | {"LIKEBAYES_BACKEND": backend}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_with_an_untested_version_no_fast_module_is_imported():
    script = """
import sys, likebayes_pm as lb
from likebayes_pm._backend import choice
choice.TESTED["nutpie"] = ("0.0",)
for name in lb.__all__:
    getattr(lb, name)
print({name.split(".")[2] for name in sys.modules if name.startswith("likebayes_pm._backend.")} & {"fast", "stock"})
"""
    assert printed(script, "") == "{'stock'}\n"


@pytest.mark.slow
def test_both_backends_give_the_same_seeded_draws():
    script = """
import likebayes_pm as lb
model = lb.hardy_weinberg([30, 15, 5], inbreeding="free")
draws = lb.sample(model, draws=50, tune=50, chains=2, random_seed=1, progressbar=False).posterior
print(*draws["inbreeding"].values.ravel())
"""
    fast, stock = (list(map(float, printed(script, backend).split())) for backend in ("fast", "stock"))
    assert len(set(fast)) > 50
    assert stock == pytest.approx(fast, abs=1e-6)
