"""Reading and saving files, beside the plain readers that assume a clean file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from Bio import SeqIO

import likebayes_pm as lb
from benchmarks.harness import Row, benchmark, best_time, timed


@benchmark
def fasta():
    rng = np.random.default_rng(1)
    lines = "".join("".join(rng.choice(list("ACGTacgt"), 50)) + "\n" for _ in range(2000))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chromosome.fa")
        with path.open("w") as file:
            file.writelines([">chr1\n", *[lines] * 2500])
        ours, seconds = timed(lambda: len(lb.read_fasta(path)["chr1"]))
        theirs, peer_seconds = timed(lambda: len(SeqIO.read(path, "fasta")))
    assert ours == theirs
    yield Row("read_fasta, 250 Mb", seconds, "Biopython SeqIO", peer_seconds)


@benchmark
def table():
    rng, rows = np.random.default_rng(1), 200_000
    columns = {
        "x": rng.normal(size=rows),
        "n": rng.poisson(5, rows),
        "genotype": rng.choice(["AA", "Aa"], rows),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        pd.DataFrame(columns).to_csv(path, index=False)
        ours, theirs = best_time(lambda: lb.read_table(path)), best_time(lambda: pd.read_csv(path))
        pd.testing.assert_frame_equal(lb.read_table(path), pd.DataFrame(columns), check_exact=True)
    yield Row("read_table, 200,000 rows of 3", ours, "pandas.read_csv", theirs)


@benchmark
def posterior():
    draws = np.random.default_rng(1).random((4, 1000, 2))
    variables = {f"node{i}": (("chain", "draw", f"state{i}"), draws) for i in range(100)}
    tree = xr.DataTree.from_dict(
        {"posterior": xr.Dataset(variables, {f"state{i}": ["a", "b"] for i in range(100)})}
    )
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.nc"), Path(folder, "theirs.nc")
        lb.load(lb.save(xr.DataTree(), ours))  # imports
        seconds = timed(lambda: lb.save(tree, ours, overwrite=True))[1]
        yield Row(
            "save, 100 variables", seconds, "DataTree.to_netcdf", timed(lambda: tree.to_netcdf(theirs))[1]
        )
        seconds = timed(lambda: lb.load(ours))[1]
        yield Row("load, 100 variables", seconds, "load_datatree", timed(lambda: xr.load_datatree(theirs))[1])
