"""One chain over trees: its start, tuning, draws and checkpoint."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.io.text import atomic_output
from likebayes_pm.phylo.mcmc.clade_moves import clade_proposal
from likebayes_pm.phylo.mcmc.conditional_clades import ConditionalClades, learn_clades
from likebayes_pm.phylo.mcmc.coupling import (
    CENTRE,
    CHANCE,
    COUNTERS,
    SPREAD,
    DiscreteMoves,
    Ladder,
    run_cycles,
)
from likebayes_pm.phylo.mcmc.directions import Directions
from likebayes_pm.phylo.mcmc.posterior import TreePosterior
from likebayes_pm.phylo.mcmc.target import evaluate_graph
from likebayes_pm.phylo.search.strategy import parsimony_tree
from likebayes_pm.phylo.topology.encoding import unlink
from likebayes_pm.phylo.topology.tree_model import refuse_impossible_data
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

_RESTART_CYCLES = 12
_ANNEALING_HEATS = (0.2, 0.3, 0.4, 0.55, 0.75, 1.0)
_HEAT_SPACING = 1.6  # over the square root of the number of dimensions
_FIRST_STEP = 0.2
_STEP_IN_DEVIATIONS, _MIN_SPREAD = 2.0, 1e-6
_FIRST_CHANCE = 0.7  # of drawing a position afresh along a learned direction


class Trace(NamedTuple):
    """The draws of a chain or, with a further first axis, of several."""

    parents: NDArray
    lengths: NDArray
    """Those of the first part, where the tree moves do not change the lengths."""
    values: NDArray
    log_likelihood: NDArray
    log_prior: NDArray


class Chain:
    """A cold chain and its heated copies. ``trace`` holds the tuning draws and then the kept ones.

    In the first half of tuning the cold chain starts again and again, so that its draws cover the modes.
    """

    def __init__(
        self, posterior: TreePosterior, seed: np.random.SeedSequence, heated: int, draws: int
    ) -> None:
        self.posterior, self.directions = posterior, Directions(posterior)
        self.seed, self.rng = seed.entropy, np.random.default_rng(seed)
        self.target = posterior.target()
        self.prior, self.discrete = (
            posterior.length_prior(self.target),
            DiscreteMoves(posterior.integers, posterior.jumps),
        )
        rungs, branches, size = heated + 1, posterior.tree.branches, len(posterior.start)
        heat_ratio = 1 + _HEAT_SPACING / np.sqrt(branches + size + 1)
        self.ladder = Ladder(
            heats=heat_ratio ** -np.arange(rungs, dtype=float),
            order=np.arange(rungs),
            back=np.zeros((rungs, 2 * branches), np.int64),
            branch=np.zeros((rungs, 2 * branches), np.int64),
            lengths=np.zeros((rungs, branches)),
            values=np.tile(posterior.start, (rungs, 1)),
            log_priors=np.zeros(rungs),
            log_likelihoods=np.zeros(rungs),
            directions=self.directions.first.copy(),
            axes=np.zeros_like(self.directions.first),
            fits=np.zeros((len(self.directions.first), CHANCE + 1)),
            steps=np.full((rungs, len(self.directions.first)), _FIRST_STEP),
            counters=np.zeros(COUNTERS, np.int64),
        )
        workspace = posterior.tree.workspace()
        for state in range(rungs):
            if not self._start(workspace, state):
                raise ModelError(
                    "The model has no density where the chains start, or gives a negative rate or length there. "
                    "Give initvals= at which it has one; model.debug() shows which term is to blame."
                )
        self.proposal = clade_proposal(learn_clades(*(array[None] for array in workspace.get_tree())))
        self.done = 0
        self.trace = Trace(
            parents=np.zeros((draws, branches), np.int64),
            lengths=np.zeros((draws, branches)),
            values=np.zeros((draws, size)),
            log_likelihood=np.zeros(draws),
            log_prior=np.zeros(draws),
        )

    def _start(self, workspace: TreeWorkspace, state: int) -> bool:
        """Take a parsimony tree, with its own lengths if the prior allows them. False if it allows no start."""
        posterior, ladder, point = self.posterior, self.ladder, self.target.point
        parents, lengths = parsimony_tree(posterior.tree, workspace, self.rng)
        choices = [lengths]
        if posterior.moves_lengths:
            choices = [posterior.within_bounds(posterior.stretch * lengths), posterior.typical_lengths()]
        for lengths in choices:
            point[:] = np.concatenate([lengths[: posterior.branches], ladder.values[state]])
            if evaluate_graph(self.target):
                workspace.set_tree(parents, lengths)
                tree = workspace.parts[0]
                ladder.back[state], ladder.branch[state], ladder.lengths[state] = (
                    tree.back,
                    tree.branch,
                    lengths,
                )
                return True
        return False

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
        ladder, density = self.ladder, (self.target, self.prior, self.discrete)
        run_cycles(
            workspace.trees, workspace.parsimony, self.proposal, self.rng, *density, ladder, cycles, tuning
        )
        log_likelihood = ladder.log_likelihoods[ladder.order[0]]
        refuse_impossible_data(log_likelihood)
        return log_likelihood

    def run(self, stop: int, tune: int, thin: int, clades: ConditionalClades | None) -> Iterator[None]:
        """Fill the trace up to ``stop``, proposing from ``clades``, and pause after each draw."""
        ladder, trace, workspace = self.ladder, self.trace, self.posterior.tree.workspace()
        canonical = self.posterior.moves_lengths  # or else the values know each branch by its number
        branches, period = np.empty(trace.parents.shape[1], np.int64), max(_RESTART_CYCLES // thin, 1)
        if clades is not None:
            self.proposal = clade_proposal(clades)
        while (draw := self.done) < stop:
            if 0 < draw <= tune // 2 - period and draw % period == 0:
                self._restart(workspace, draw // period)
            trace.log_likelihood[draw] = self.advance(workspace, thin, tuning=draw < tune)
            cold = ladder.order[0]
            unlink(ladder.back[cold], ladder.branch[cold], canonical, trace.parents[draw], branches)
            trace.lengths[draw], trace.values[draw] = ladder.lengths[cold, branches], ladder.values[cold]
            trace.log_prior[draw] = ladder.log_priors[cold]
            # A mixed model's rates have no principal axes, as each grouping uses others.
            if draw + 1 in (tune // 2, 3 * tune // 4, tune) and not len(self.discrete.jumps):
                # Once the restarts have ended, the draws that they disturbed are left out.
                self._learn_directions(slice(tune // 2 if draw >= tune // 2 else draw // 3, draw + 1))
            self.done += 1
            yield

    def _learn_directions(self, window: slice) -> None:
        draws = np.column_stack([self.trace.values[window], np.log(self.trace.lengths[window].sum(axis=1))])
        ladder = self.ladder
        learned = self.directions.learn(draws, ladder.directions, ladder.axes)
        positions = draws @ ladder.axes[learned].T
        spreads = positions.std(axis=0).clip(_MIN_SPREAD)
        ladder.fits[learned, CENTRE], ladder.fits[learned, SPREAD] = positions.mean(axis=0), spreads
        first = ladder.fits[learned, CHANCE] == 0
        ladder.fits[learned, CHANCE] += first * _FIRST_CHANCE
        ladder.steps[:, learned] = np.where(
            first, _STEP_IN_DEVIATIONS * spreads / np.sqrt(ladder.heats[:, None]), ladder.steps[:, learned]
        )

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
