"""What each trick of the fast backend saves: the CPU seconds of a whole process, with it and without.

A first run starts with empty caches, and a later run finds them filled. A trick stays only while it saves 15% of
one of the two. Each is timed on the workload that it helps most, and switched off by patching the process.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache

from benchmarks.harness import Row, benchmark, timed

LEAST_RATIO = round(1 / (1 - 0.15), 2)
LATER_RUNS = 2

WORKLOADS = {
    "negative binomial": """
model = lb.negative_binomial([0, 9, 2, 14, 1, 5, 3, 22, 7, 0])
lb.fit_ml(model)
lb.sample(model, draws=5000, cores=1, random_seed=1, progressbar=False)
""",
    "HMM": """
import pandas as pd
counts = pd.read_csv(lb.example_data("earthquakes.csv")).iloc[:, -1]
lb.fit_ml(lb.hidden_markov(counts, 2, emission="poisson"))
""",
    "phylogeny": """
lb.fit_ml(lb.phylogeny(lb.example_data("primates.nex"), lb.example_data("primates.nwk"), "HKY85+G4"))
""",
    "tree search": """
lb.search_tree(lb.example_data("primates.nex"), "HKY85+G4", bootstrap=20, cores=1)
""",
    "variant scan": """
lb.hardy_weinberg_scan(lb.example_data("hapmap_chr22.vcf.gz"))
""",
}

# For each trick: its workload, the run that it shortens, and the code that switches it off.
TRICKS = {
    "no machine code for inner functions": (
        "HMM",
        "first",
        """
from likebayes_pm._backend.fast import codegen
codegen._Generator = codegen.codegen.JITCPUCodegen
codegen.dump_compiled = lambda result: result._reduce()
""",
    ),
    "a plain message for slices": (
        "HMM",
        "first",
        """
from likebayes_pm._backend.fast import codegen
codegen._refuse_shapes = codegen.arrayobj.raise_with_shape_context
""",
    ),
    "no wrappers or reference counts": (
        "tree search",
        "first",
        """
from likebayes_pm._backend.fast import kernels
kernels._savings = lambda inner, allocates: {}
""",
    ),
    "one compilation for all constants": (
        "tree search",
        "first",
        """
from likebayes_pm._backend.fast import kernels
kernels._compile_once_for_all_constants = lambda dispatcher: None
""",
    ),
    "loading without the compiler": (
        "variant scan",
        "later",
        """
from likebayes_pm._backend.fast import codegen
load = codegen.load_compiled
codegen.load_compiled = lambda dumped: codegen.cpu_target.target_context.refresh() or load(dumped)
from likebayes_pm._backend.fast import kernels
kernels._skip_search_for_plugins = lambda dispatcher: None
""",
    ),
    "calls by symbol": (
        "phylogeny",
        "first",
        """
import numba
from likebayes_pm._backend.fast import kernels
def link(kernel, argument_types):
    call = numba.njit(lambda arguments: kernel(*arguments), no_cpython_wrapper=True, no_cfunc_wrapper=True)
    call.symbol = kernel.__qualname__
    return call
kernels.link = link
""",
    ),
    "the density behind a C pointer": (
        "negative binomial",
        "later",
        """
from likebayes_pm._backend.fast import density
from likebayes_pm._backend.stock import graphs
density.CompiledDensity = graphs.CompiledDensity
""",
    ),
    "rewritten graphs on disk": (
        "phylogeny",
        "later",
        """
from likebayes_pm._backend.fast import rewriting
rewriting.rewriting_environment = lambda: None
""",
    ),
}


@cache
def seconds(workload: str, patch: str = "", backend: str = "fast") -> dict[str, float]:
    """The CPU seconds of a first run, and of the quickest later one."""
    command = [sys.executable, "-c", f"import likebayes_pm as lb\n{patch}\n{WORKLOADS[workload]}"]
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "LIKEBAYES_BACKEND": backend,
            "LIKEBAYES_CACHE_DIR": folder,
            "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
            "PYTHONWARNINGS": "ignore",
        }
        first, *later = (
            timed(lambda: subprocess.run(command, env=os.environ | settings, check=True))[1]
            for _ in range(1 + LATER_RUNS)
        )
    return {"first": first, "later": min(later)}


@benchmark
def tricks() -> Iterator[Row]:
    for trick, (workload, shortened, patch) in TRICKS.items():
        with_it, without = seconds(workload), seconds(workload, patch)
        for run in ("first", "later"):
            target = LEAST_RATIO if run == shortened else None
            yield Row(f"{trick}: {workload}, {run} run", with_it[run], "without it", without[run], target)


@benchmark
def stock() -> Iterator[Row]:
    for workload in WORKLOADS:
        fast, stock = seconds(workload), seconds(workload, backend="stock")
        for run in ("first", "later"):
            yield Row(f"{workload}, {run} run", fast[run], "the stock backend", stock[run])
