"""One chain over trees: its start, tuning, draws and checkpoint."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import atomic_output
from likebayes_pm.phylo.mcmc.clade_moves import clade_proposal
from likebayes_pm.phylo.mcmc.conditional_clades import ConditionalClades, learn_clades
from likebayes_pm.phylo.mcmc.coupling import COUNTERS, MAX_STEP, Ladder, run_cycles
from likebayes_pm.phylo.mcmc.parameter_moves import SIMPLEX_NUMBER, UPPER, PriorTables
from likebayes_pm.phylo.search.strategy import parsimony_tree
from likebayes_pm.phylo.topology.encoding import unlink
from likebayes_pm.phylo.topology.packed_model import MIXED_GROUPS, PackedModel, refuse_impossible_data
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

_RESTART_CYCLES = 12
_ANNEALING_HEATS = (0.2, 0.3, 0.4, 0.55, 0.75, 1.0)
_HEAT_SPACING = 1.6  # over the square root of the number of dimensions
_FIRST_STEP = 0.2
_MIN_DRAWS_PER_DIRECTION = 5


class Trace(NamedTuple):
    """The draws of a chain or, with a further first axis, of several."""

    parents: NDArray
    lengths: NDArray
    values: NDArray
    groups: NDArray
    """For a mixed model, the `MIXED_GROUPS` among its ``groups``. Otherwise it has no columns."""
    log_likelihood: NDArray


class Chain:
    """A cold chain and its heated copies. ``trace`` holds the tuning draws and then the kept ones.

    In the first half of tuning the cold chain starts again and again, so that its draws cover the modes.
    """

    def __init__(
        self, packed: PackedModel, prior: PriorTables, seed: np.random.SeedSequence, heated: int, draws: int
    ) -> None:
        self.packed, self.prior = packed, prior
        self.seed, self.rng = seed.entropy, np.random.default_rng(seed)
        rungs, branches, size = heated + 1, 2 * len(packed.alignment.taxa) - 3, len(packed.values)
        self.moving = np.append(np.flatnonzero(prior.values[:, UPPER]), size)  # and the tree length
        heat_ratio = 1 + _HEAT_SPACING / np.sqrt(branches + len(self.moving))
        self.ladder = Ladder(
            heats=heat_ratio ** -np.arange(rungs, dtype=float),
            order=np.arange(rungs),
            back=np.zeros((rungs, 2 * branches), np.int64),
            branch=np.zeros((rungs, 2 * branches), np.int64),
            lengths=np.zeros((rungs, branches)),
            values=np.tile(packed.values, (rungs, 1)),
            groups=np.tile(packed.groups, (rungs, 1)),
            log_likelihoods=np.zeros(rungs),
            directions=np.eye(size + 1)[self.moving],
            steps=np.full((rungs, len(self.moving)), _FIRST_STEP),
            counters=np.zeros(COUNTERS, np.int64),
        )
        workspace = packed.workspace()
        for state in range(rungs):
            self._start(workspace, state)
        self.proposal = clade_proposal(learn_clades(*(array[None] for array in workspace.get_tree())))
        self.done = 0
        self.trace = Trace(
            parents=np.zeros((draws, branches), np.int64),
            lengths=np.zeros((draws, branches)),
            values=np.zeros((draws, size)),
            groups=np.zeros((draws, len(MIXED_GROUPS) if prior.jumping else 0), np.int64),
            log_likelihood=np.zeros(draws),
        )

    def _start(self, workspace: TreeWorkspace, state: int) -> None:
        workspace.set_tree(*parsimony_tree(self.packed, workspace, self.rng))
        tree, ladder = workspace.tree, self.ladder
        ladder.back[state], ladder.branch[state] = tree.back, tree.branch
        ladder.lengths[state] = tree.lengths[: ladder.lengths.shape[1]]

    def _restart(self, workspace: TreeWorkspace, number: int) -> None:
        """From parsimony or, every third time, by annealing, which can reach modes that parsimony shuns."""
        if number % 3:
            self._start(workspace, self.ladder.order[0])
            return
        for heat in _ANNEALING_HEATS:
            self.ladder.heats[0] = heat
            self.advance(workspace, 1, tuning=False)

    def advance(self, workspace: TreeWorkspace, cycles: int, tuning: bool) -> float:
        """Run some cycles, and return the cold chain's log-likelihood."""
        tree, parsimony, ladder = workspace.tree, workspace.parsimony, self.ladder
        run_cycles(tree, parsimony, self.proposal, self.rng, self.prior, ladder, cycles, tuning)
        log_likelihood = ladder.log_likelihoods[ladder.order[0]]
        refuse_impossible_data(log_likelihood)
        return log_likelihood

    def run(self, stop: int, tune: int, thin: int, clades: ConditionalClades | None) -> Iterator[None]:
        """Fill the trace up to ``stop``, proposing from ``clades``, and pause after each draw."""
        ladder, trace, workspace = self.ladder, self.trace, self.packed.workspace()
        branches, period = np.empty(trace.parents.shape[1], np.int64), max(_RESTART_CYCLES // thin, 1)
        if clades is not None:
            self.proposal = clade_proposal(clades)
        while (draw := self.done) < stop:
            if 0 < draw <= tune // 2 - period and draw % period == 0:
                self._restart(workspace, draw // period)
            trace.log_likelihood[draw] = self.advance(workspace, thin, tuning=draw < tune)
            cold = ladder.order[0]
            unlink(ladder.back[cold], ladder.branch[cold], True, trace.parents[draw], branches)
            trace.lengths[draw], trace.values[draw] = ladder.lengths[cold, branches], ladder.values[cold]
            if self.prior.jumping:
                trace.groups[draw] = ladder.groups[cold, MIXED_GROUPS]
            elif draw + 1 in (tune // 2, 3 * tune // 4):
                self._learn_directions(slice(draw // 3, draw + 1))
            self.done += 1
            yield

    def _learn_directions(self, window: slice) -> None:
        """Step along the principal axes of the draws so far, since rates, shape and tree length are correlated."""
        columns = np.column_stack([self.trace.values[window], self.trace.lengths[window].sum(axis=1)])
        if len(self.moving) == 1 or len(columns) < _MIN_DRAWS_PER_DIRECTION * len(self.moving):
            return
        logs = np.log(columns[:, self.moving])
        numbers = np.append(self.prior.values[:, SIMPLEX_NUMBER], 0)[self.moving]
        simplexes = set(numbers) - {0}
        for simplex in simplexes:
            logs[:, numbers == simplex] -= logs[:, numbers == simplex].mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(np.cov(logs.T))
        # A simplex leaves one axis without variance; it becomes a second step along the widest.
        chosen = np.arange(len(axes))
        chosen[: len(simplexes)] = -1
        self.ladder.directions[:, self.moving] = axes.T[chosen]
        spreads = np.sqrt(variances[chosen].clip(1e-8) / self.ladder.heats[:, None])
        self.ladder.steps[:] = np.minimum(2 * spreads, MAX_STEP)

    def save(self, path: Path, key: str, chains: int) -> None:
        """Write a note, and then the fields of the ladder and of the trace in their order."""
        state = {"seed": self.seed, "done": self.done, "rng": self.rng.bit_generator.state}
        note = json.dumps({"key": key, "chains": chains} | state)
        with atomic_output(path, overwrite=True) as temporary, temporary.open("wb") as file:
            np.savez(file, *self.ladder, *(array[: self.done] for array in self.trace), note=note)

    def resume(self, path: Path, key: str, chains: int) -> None:
        """The number of ``chains`` must match too, since they tune in teams."""
        try:
            with np.load(path) as file:
                note = json.loads(str(file["note"]))
                saved = [array for name, array in file.items() if name != "note"]
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
            message = f"{path} is not a checkpoint of a tree sampler. Choose another folder."
            raise InputError(message) from error
        if note.get("key") != key or note.get("chains", chains) != chains:
            raise InputError(
                f"{path} is from a run with other data, priors, settings or seed. Repeat that call exactly, with "
                f"random_seed={note.get('seed')}, or choose another folder."
            )
        self.done, self.rng.bit_generator.state = note["done"], note["rng"]
        for array, old in zip((*self.ladder, *self.trace), saved, strict=True):
            array[: len(old)] = old
