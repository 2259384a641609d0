"""One evaluation of a compiled `phylogeny` model, against BEAGLE and libpll, and how it grows."""

import resource
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad

import likebayes_pm as lb
from benchmarks.harness import SHARED, Row, benchmark, best_time
from benchmarks.pruning_peers import Problem, beagle, libpll
from likebayes_pm.phylo.substitution.gamma import categories
from likebayes_pm.phylo.substitution.proteins import protein_model

FILES = {"DS1": "DS1.fasta", "DS4": "DS4.fasta", "h3n2_na": "h3n2_na.fasta.gz", "primates": "primates.nex"}
EXCHANGE, FREQUENCIES, SHAPE = (
    np.array([1.4, 6.5, 0.8, 0.6, 9, 1]) / 19.3,
    np.array([0.32, 0.29, 0.12, 0.27]),
    0.45,
)


def shared_data(name: str) -> tuple[lb.Alignment, lb.Tree]:
    alignment = lb.read_alignment(SHARED / "data/phylo" / FILES.get(name, f"{name}.fasta"))
    return alignment, lb.read_tree(SHARED / f"data/phylo/{name}.ml.nwk").select(alignment.taxa)


def random_data(taxa: int, sites: int, length: float) -> tuple[lb.Alignment, lb.Tree]:
    """A JC69 alignment on a tree of random joins."""
    rng = np.random.default_rng(taxa)
    parents, roots = [-1] * (2 * taxa - 1), list(range(taxa))
    for node in range(taxa, 2 * taxa - 1):
        for _ in range(2):
            parents[roots.pop(rng.integers(len(roots)))] = node
        roots.append(node)
    lengths = rng.gamma(4, length / 4, len(parents))
    tree = lb.Tree.from_parents({i: f"t{i}" for i in range(taxa)}, parents, lengths).unrooted()
    return lb.simulate_alignment(tree, sites, random_seed=1), tree


def compiled(alignment: lb.Alignment, tree: lb.Tree) -> tuple[Callable, Callable]:
    """Calls for the log-likelihood, and for it with its gradient in every parameter, as PyMC compiles them."""
    model = lb.phylogeny(alignment, tree)
    values = {
        "branch_length": tree.lengths,
        "gamma_shape": SHAPE,
        "frequencies": FREQUENCIES,
        "exchange_rates": EXCHANGE,
    }
    start = pm.initial_point.make_initial_point_fn(
        model=model, overrides={rv: values[rv.name] for rv in model.free_RVs}
    )(0)
    point, density = (
        [np.asarray(start[v.name]) for v in model.value_vars],
        rewrite_pregrad(model.observedlogp),
    )
    outputs = [density], [density, *pt.grad(density, model.value_vars)]
    return tuple(partial(pm.compile(model.value_vars, o, trust_input=True), *point) for o in outputs)


def against_peers(work: str, alignment: lb.Alignment, tree: lb.Tree, targets: tuple) -> Iterator[Row]:
    exchange, frequencies = (EXCHANGE, FREQUENCIES) if alignment.alphabet == "dna" else protein_model("LG")
    problem = Problem(
        alignment, tree, exchange, frequencies, categories(np.array([SHAPE]), np.empty(0), 4)[0][0]
    )
    ours = compiled(alignment, tree)
    peers = [("BEAGLE", beagle(problem)), *(("libpll", libpll(problem, tips)) for tips in (True, False))]
    for name, peer in peers:
        np.testing.assert_allclose(peer(), ours[0]()[0], rtol=1e-8, err_msg=name)
    theirs, name = min((best_time(peer, 0.15), name) for name, peer in peers)
    for what, call, target in zip(("likelihood", "with gradient"), ours, targets, strict=True):
        yield Row(f"{work}, {what}", 1e6 * best_time(call, 0.15), name, 1e6 * theirs, target, "µs")


@benchmark
def real() -> Iterator[Row]:
    for name in ("DS1", "DS4", "h3n2_na"):
        yield from against_peers(f"{name} GTR+G4", *shared_data(name), (3, 1))


@benchmark
def hard() -> Iterator[Row]:
    yield from against_peers("chloroplast LG+G4", *shared_data("chloroplast"), (1.5, None))
    yield from against_peers("40 x 1,000 saturated sites", *random_data(40, 1000, 1.0), (1.5, None))


@benchmark
def growth() -> Iterator[Row]:
    for taxa, sites in ((200, 3000), (2000, 3000), (200, 30_000), (8000, 3000), (2000, 30_000)):
        seconds = best_time(compiled(*random_data(taxa, sites, 0.05))[1])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        note = f"{1e9 * seconds / taxa / sites:.1f} ns a character; peak {peak:.2f} GB"
        yield Row(f"{taxa:,} x {sites:,} GTR+G4, with gradient", seconds, note=note)
