"""The caches survive damage, keep processors apart, stay small and stay private."""

import os
import stat
import subprocess
import sys
import tempfile
import time

import pytensor
import pytest
from numba.core import codegen

from likebayes_pm._backend import cache_files
from likebayes_pm._backend.cache_files import cache_folder, read_entry, write_entry
from likebayes_pm._backend.graphs import compiling
from likebayes_pm.core.kernels import kernel

DAMAGES = {
    "emptied": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:100] + bytes(len(content[100:-100])) + content[100:][-100:],
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("LIKEBAYES_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


def triple(x):
    return 3 * x


def comes_from_disk(value=2):
    """Run the kernel as a new process would."""
    compiled = kernel(triple, cache=True)
    assert compiled(value) == 3 * value
    return bool(compiled.stats.cache_hits)


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_kernel_is_compiled_again_and_replaced(home, damage):
    assert [comes_from_disk(), comes_from_disk()] == [False, True]
    (path,) = (home / "kernels").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [comes_from_disk(), comes_from_disk()] == [False, True]


def test_no_processor_or_signature_is_given_the_code_of_another(home, monkeypatch):
    assert not comes_from_disk()
    (ours,) = (home / "kernels").iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(codegen.CPUCodegen, "magic_tuple", lambda _: ("x86_64", "another", "+avx512f"))
        assert [comes_from_disk(), comes_from_disk()] == [False, True]
    (theirs,) = set((home / "kernels").iterdir()) - {ours}
    assert [comes_from_disk(), comes_from_disk(0.5)] == [True, False]
    theirs.replace(ours)
    assert not comes_from_disk()


def test_old_entries_and_those_past_the_size_limit_go_and_nothing_else(home, monkeypatch):
    folder = cache_folder("kernels")
    (notes := folder / "notes.txt").touch()
    os.utime(notes, (0, 0))
    for key, days in {"stale": 31, "read again": 40, "older": 3, "newer": 2}.items():
        before = set(folder.iterdir())
        write_entry(folder, key, bytes(0 if key == "stale" else 1000))
        os.utime(*set(folder.iterdir()) - before, (0, time.time() - days * 86400))
    read_entry(folder, "read again")
    cache_files._prune.__wrapped__(folder)
    assert len(list(folder.iterdir())) == 4
    monkeypatch.setattr(cache_files, "_MAX_FOLDER_BYTES", 2500)
    cache_files._prune.__wrapped__(folder)
    kept = [key for key in ("stale", "read again", "older", "newer") if read_entry(folder, key) is not None]
    assert kept == ["read again", "newer"]
    assert notes.exists()


def test_a_folder_is_closed_to_others_and_anothers_is_not_used(home, monkeypatch):
    (home / "graphs").mkdir(parents=True)
    (home / "graphs").chmod(0o777)
    assert [stat.S_IMODE(cache_folder(kind).stat().st_mode) for kind in ("graphs", "ops")] == [0o700] * 2
    someone_else = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: someone_else)
    assert cache_folder("graphs") is None


def test_a_cache_that_cannot_be_made_moves_among_the_temporary_files(home):
    home.touch()
    assert [comes_from_disk(), comes_from_disk()] == [False, True]
    assert cache_folder("kernels") == home.parent / f"likebayes_pm-{os.getuid()}" / "kernels"


def test_generated_sources_go_elsewhere_when_the_cache_is_full(home, monkeypatch):
    usual = tempfile.TemporaryFile

    def full_at_home(dir):
        return open("/dev/full", "wb") if dir.is_relative_to(home) else usual(dir=dir)

    with compiling():
        assert pytensor.config.generated_src_dir == str(home / "sources")
    monkeypatch.setattr(tempfile, "TemporaryFile", full_at_home)
    with compiling():
        assert pytensor.config.generated_src_dir == str(cache_files.spare_directory() / "sources")


@pytest.mark.slow
def test_a_run_survives_damage_to_every_file_that_was_cached_for_it(tmp_path):
    script = """
import pymc as pm, likebayes_pm as lb
print(lb.fit_ml(lb.negative_binomial([0, 9, 2, 14, 1])).log_likelihood)
with pm.Model() as model:
    pm.Poisson("y", 1 + pm.Bernoulli("z", 0.5), observed=[1, 2])
print(float(lb.sample(model, draws=50, tune=50, chains=2, random_seed=1, progressbar=False).posterior["z"].mean()))
"""
    places = {"LIKEBAYES_CACHE_DIR": str(tmp_path / "ours"), "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}

    def run():
        return subprocess.check_output([sys.executable, "-c", script], env=os.environ | places, text=True)

    first = run()
    damages = list(DAMAGES.values())
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    for number, path in enumerate(files):
        path.write_bytes(damages[number % len(damages)](path.read_bytes()))
    assert run() == run() == first


@pytest.mark.slow
def test_a_run_needs_no_home_folder(tmp_path):
    (tmp_path / "file").touch()
    settings = ("LIKEBAYES_CACHE_DIR", "PYTENSOR_FLAGS", "XDG_CACHE_HOME")
    places = {name: value for name, value in os.environ.items() if name not in settings}
    places |= {"HOME": str(tmp_path / "file/home"), "TMPDIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "likebayes_pm",
        "run",
        "hardy_weinberg",
        "--draws",
        "100",
        "--cores",
        "1",
    ]
    subprocess.run(command, cwd=tmp_path, env=places, check=True, capture_output=True)
    assert (tmp_path / "hardy_weinberg-results/report.html").exists()
    assert list((tmp_path / f"likebayes_pm-{os.getuid()}/kernels").iterdir())
