"""The benchmarks cover the whole public interface, and their tables are right. Nothing here is timed."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import likebayes_pm as lb
from benchmarks.sweep.clock import Timing
from benchmarks.sweep.runner import FAMILIES, cells

ROOT = Path(__file__).resolve().parents[1]
SWEEP = ROOT / "benchmarks" / "sweep"


def timed_names():
    """Each ``lb.name`` that the sweep hands to its clock, directly or from a loop over functions."""
    for path in SWEEP.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            handed = []
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("time", "build_and_fit"):
                handed = node.args[:2]
            elif isinstance(node, ast.For) and isinstance(node.iter, ast.Tuple):
                handed = node.iter.elts
            yield from (ast.unparse(item) for item in handed)


def test_every_public_function_is_in_the_sweep():
    functions = {f"lb.{name}" for name in lb.__all__ if name[0].islower()}
    assert len(functions) > 100
    assert functions - set(timed_names()) == set()


def test_every_command_is_in_the_sweep():
    files = (ROOT / "likebayes_pm" / "cli" / "commands").glob("[a-z]*.py")
    timed = re.findall(r'time\.command\(\s*f?"([\w-]+)', (SWEEP / "cli.py").read_text())
    assert set(timed) == {file.stem.replace("_", "-") for file in files}


def test_every_file_of_workloads_is_run():
    assert {path.stem for path in SWEEP.glob("*.py") if "\n@workload(" in path.read_text()} == set(FAMILIES)


def test_growth_beyond_the_expected_power_is_marked():
    def row(power):
        return cells(Timing(power, 0.5, 0.002), Timing(power, 0.03, 0.02), Timing(power, 2.5, 2.0, 64))

    assert row(1) == ["0.5 s", "2 ms", "2.5 s", "2 s", "100.0", "10", "64 MB", "grows too fast"]
    assert row(2)[-3:] == ["100", "64 MB", ""]


def test_the_command_prints_a_row_for_each_call():
    command = [sys.executable, "-m", "benchmarks", "sweep.io.tracks", "--small"]
    table = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    rows = [line.split("|")[1:-1] for line in table.strip().splitlines()]
    assert [row[0].strip() for row in rows[3:]] == ["write_bed", "read_bed", "write_bedgraph"]
    assert {len(row) for row in rows} == {9}
