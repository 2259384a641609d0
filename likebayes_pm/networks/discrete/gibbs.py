"""Gibbs sampling of a discrete network, in blocks that let it cross deterministic tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import check_memory, whole_number
from likebayes_pm.core.errors import ModelError, ReliabilityWarning, listing, warn
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import resolve_seed
from likebayes_pm.networks.diagnostics import event_diagnostics, mixing_problem
from likebayes_pm.networks.discrete.gibbs_kernels import sweep_blocks
from likebayes_pm.networks.junction_tree.cliques import build_junction_tree
from likebayes_pm.networks.junction_tree.families import known_log_probability
from likebayes_pm.networks.junction_tree.layout import InferenceEngine, Layout, impossible_evidence
from likebayes_pm.networks.states import state_dimension, table_name

_BARRIER = 1e-4  # an entry below this can wall off part of the distribution for a whole run
_STICKY = 0.05  # and one below this slows the chain
_BARRIER_ENTRIES, _STICKY_ENTRIES = 2**21, 2**11  # the largest junction tree of a block that joins each kind
_START_PENALTIES = np.geomspace(0.1, 1e-12, 300)  # replace the zeros, to anneal towards a possible state


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GibbsQuery(Result):
    """Marginals estimated by Gibbs sampling."""

    marginals: dict[str, dict[Any, float]]
    table: pd.DataFrame
    """``probability``, ``mcse``, ``ess`` and ``r_hat`` for each state of each unobserved node."""
    posterior: xr.DataTree
    """For ArviZ: whether each unobserved node was in each of its states at each draw."""
    blocks: list[tuple[str, ...]]
    reliable: bool
    random_seed: int | None = None

    def __repr__(self) -> str:
        verdict = "" if self.reliable else ", NOT RELIABLE"
        return f"GibbsQuery in {len(self.blocks)} blocks{verdict}\n{self.table.to_string(max_rows=60)}"


def gibbs_query(
    engine: InferenceEngine,
    evidence: Any,
    draws: int,
    tune: int,
    chains: int,
    blocked: bool,
    random_seed: Any,
) -> GibbsQuery:
    layout = engine.layout
    draws, tune = whole_number(draws, "draws", minimum=10), whole_number(tune, "tune", minimum=0)
    chains = whole_number(chains, "chains", minimum=2)
    needed = 8 * (tune + draws) * len(layout.nodes) + 3 * chains * draws * int(layout.sizes.sum())
    check_memory(
        needed, f"{chains:,} chains of {tune + draws:,} sweeps", "Ask for fewer draws or less tuning."
    )
    state, seed = layout.state(evidence), resolve_seed(random_seed)
    blocks, barriers = _blocks(engine, state, blocked)
    members = np.concatenate([*blocks, np.zeros(0, np.int64)])
    ends = np.cumsum([0, *map(len, blocks)])

    def run(theta: NDArray, current: NDArray, sweeps: int, rng: np.random.Generator) -> NDArray:
        return sweep_blocks(layout.index, theta, members, ends, current, rng.random((sweeps, len(members))))

    recorded = []
    for rng in np.random.default_rng(seed).spawn(chains):
        # Chains start far apart: anywhere that the zeros allow, however improbable.
        current = np.where(state < 0, rng.integers(layout.sizes), state)
        for penalty in _START_PENALTIES if barriers else [1e-200]:
            run(np.where(engine.theta > 0, 1.0, penalty), current, 1, rng)
            if possible := known_log_probability(layout.index, current, engine.log_theta) > -np.inf:
                break
        if not possible:
            raise _no_start(layout, barriers) if barriers else impossible_evidence(evidence)
        recorded.append(run(engine.theta, current, tune + draws, rng)[tune:])
    return _summarise(layout, state, np.stack(recorded), blocks, barriers, seed)


def _blocks(engine: InferenceEngine, state: NDArray, blocked: bool) -> tuple[list[NDArray], list[str]]:
    """Merge the unknown members of sticky families, worst first. Also list the barriers that remain."""
    layout = engine.layout
    rank = np.zeros(len(state), np.int64)
    rank[layout.order] = np.arange(len(layout.order))
    block_of = {node: np.array([node]) for node in np.flatnonzero(state < 0).tolist()}
    tables, barriers = layout.split(engine.theta), []
    lowest = {}
    for node, family in zip(layout.nodes, layout.families, strict=True):
        table = tables[node][tuple(slice(None) if state[m] < 0 else state[m] for m in family[family >= 0])]
        lowest[node] = table.min() / (table.max() or 1.0)
    for node in sorted((node for node in lowest if lowest[node] < _STICKY), key=lowest.__getitem__):
        parts = {
            int(block_of[m][0]): block_of[m] for m in layout.families[layout.place[node]] if m in block_of
        }
        if len(parts) < 2:
            continue
        merged = np.concatenate(list(parts.values()))
        merged = merged[np.argsort(rank[merged])]
        entries = build_junction_tree(layout.index, merged, np.zeros_like(state))[0]
        if blocked and entries <= (_BARRIER_ENTRIES if lowest[node] < _BARRIER else _STICKY_ENTRIES):
            block_of |= dict.fromkeys(merged.tolist(), merged)
        elif lowest[node] < _BARRIER:
            barriers.append(node)
    return list({int(block[0]): block for block in block_of.values()}.values()), barriers


def _no_start(layout: Layout, barriers: list[str]) -> ModelError:
    return ModelError(
        f"Gibbs sampling found no state that fits the evidence and the tables of {listing(barriers)}. "
        "The evidence may have probability zero; check it, or use network.query if the junction tree fits."
    )


def _summarise(
    layout: Layout, state: NDArray, codes: NDArray, blocks: list[NDArray], barriers: list[str], seed: int
) -> GibbsQuery:
    events = {
        node: codes[..., place, None] == np.arange(layout.sizes[place])
        for node, place in layout.place.items()
    }
    unknown = [node for node, place in layout.place.items() if state[place] < 0]
    cells = [(node, str(label)) for node in unknown for label in layout.states[node]]
    table = event_diagnostics(
        np.concatenate([np.zeros((*codes.shape[:2], 0), bool), *(events[node] for node in unknown)], axis=-1),
        pd.MultiIndex.from_tuples(cells, names=["node", "state"]),
    )
    problem = mixing_problem(table)
    if problem:
        problem += " Raise draws=."
    if barriers:
        problem = (
            f"The tables of {listing(barriers)} have zeros or tiny entries that the sampler may never cross, "
            "so the marginals can be wrong even if the chains agree. Use blocked=True, more evidence, or "
            "network.query."
        )
    if problem:
        warn(problem, ReliabilityWarning)
    dataset = xr.Dataset(
        {
            table_name(node): (("chain", "draw", state_dimension(node)), events[node].astype(np.int8))
            for node in unknown
        },
        {"chain": range(len(codes)), "draw": range(codes.shape[1])}
        | {state_dimension(node): list(layout.states[node]) for node in unknown},
    )
    return GibbsQuery(
        marginals={
            node: dict(zip(labels, events[node].mean(axis=(0, 1)).tolist(), strict=True))
            for node, labels in layout.states.items()
        },
        table=table,
        posterior=xr.DataTree.from_dict({"posterior": dataset}),
        blocks=[tuple(layout.nodes[place] for place in sorted(block)) for block in blocks],
        reliable=not problem,
        random_seed=seed,
    )
