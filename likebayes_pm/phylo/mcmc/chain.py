"""One chain over trees: its start, tuning, draws and checkpoint."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import atomic_output
from likebayes_pm.phylo.mcmc.clade_moves import atlas
from likebayes_pm.phylo.mcmc.conditional_clades import Clades, learn_clades
from likebayes_pm.phylo.mcmc.coupling import Ladder, Prior, run_cycles
from likebayes_pm.phylo.search.strategy import Search, impossible
from likebayes_pm.phylo.topology.encoding import unlink
from likebayes_pm.phylo.topology.packed_model import Settings
from likebayes_pm.phylo.topology.workspace import Bench

_SPELL = 12  # the cycles between restarts
_MELTING = (0.2, 0.3, 0.4, 0.55, 0.75, 1.0)


class Chain:
    """A cold chain and its heated helpers. ``rows`` holds the tuning draws and then the kept ones.

    In the first half of tuning the cold chain starts again and again, so that its draws map the peaks.
    """

    def __init__(
        self, settings: Settings, prior: Prior, seed: np.random.SeedSequence, heated: int, rows: int
    ) -> None:
        self.settings, self.prior = settings, prior
        self.seed, self.rng = seed.entropy, np.random.default_rng(seed)
        rungs, branches, size = heated + 1, 2 * len(settings.alignment.taxa) - 3, len(settings.values)
        self.moving = np.append(np.flatnonzero(prior.values[:, 6]), size)
        self.ladder = Ladder(
            (1 + 1.6 / np.sqrt(branches + len(self.moving))) ** -np.arange(rungs, dtype=float),
            np.arange(rungs),
            back=np.zeros((rungs, 2 * branches), np.int64),
            branch=np.zeros((rungs, 2 * branches), np.int64),
            lengths=np.zeros((rungs, branches)),
            values=np.tile(settings.values, (rungs, 1)),
            groups=np.tile(settings.groups, (rungs, 1)),
            tops=np.zeros(rungs),
            directions=np.eye(size + 1)[self.moving],
            steps=np.full((rungs, len(self.moving)), 0.2),
            tally=np.zeros(5, np.int64),
        )
        search = Search(settings, self.rng)
        for state in range(rungs):
            self._start(search, state)
        self.atlas = atlas(learn_clades(*(array[None] for array in search.bench.tree())))
        self.done = 0
        self.rows = {
            "parents": np.zeros((rows, branches), np.int64),
            "edges": np.zeros((rows, branches)),
            "parameters": np.zeros((rows, size)),
            "model": np.zeros((rows, 7 * prior.jumping), np.int64),
            "height": np.zeros(rows),
        }

    def _start(self, search: Search, state: int) -> None:
        search.bench.place(*search.parsimony_start())
        m, ladder = search.bench.messages, self.ladder
        ladder.back[state], ladder.branch[state] = m.back, m.branch
        ladder.lengths[state] = m.lengths[: len(m.back) // 2]

    def _restart(self, search: Search, number: int) -> None:
        """Mostly from parsimony, but also by melting the tree, which can reach peaks that parsimony shuns."""
        if number % 3:
            self._start(search, self.ladder.order[0])
            return
        for heat in _MELTING:
            self.ladder.heats[0] = heat
            self.advance(search.bench, 1, False)

    def advance(self, bench: Bench, cycles: int, tuning: bool) -> float:
        """Run some cycles, and return the cold chain's log-likelihood."""
        run_cycles(bench.messages, bench.guide, self.atlas, self.rng, self.prior, self.ladder, cycles, tuning)
        if not (top := self.ladder.tops[self.ladder.order[0]]) > -np.inf:
            raise impossible()
        return top

    def run(self, stop: int, tune: int, thin: int, clades: Clades | None) -> Iterator[None]:
        """Fill the rows up to ``stop``, leaping by ``clades``, and pause after each."""
        ladder, rows, search = self.ladder, self.rows, Search(self.settings, self.rng)
        branches, spell = np.empty(rows["parents"].shape[1], np.int64), max(_SPELL // thin, 1)
        self.atlas = self.atlas if clades is None else atlas(clades)
        while (row := self.done) < stop:
            if 0 < row <= tune // 2 - spell and row % spell == 0:
                self._restart(search, row // spell)
            rows["height"][row], state = self.advance(search.bench, thin, row < tune), ladder.order[0]
            unlink(ladder.back[state], ladder.branch[state], True, rows["parents"][row], branches)
            rows["edges"][row] = ladder.lengths[state, branches]
            rows["parameters"][row] = ladder.values[state]
            if self.prior.jumping:
                rows["model"][row] = ladder.groups[state, [0, 1, 2, 3, 4, 5, -1]]
            elif row + 1 in (tune // 2, 3 * tune // 4):
                self._learn_directions(slice(row // 3, row + 1))
            self.done += 1
            yield

    def _learn_directions(self, window: slice) -> None:
        """Step along the principal axes of the draws so far, since rates, shape and tree length are correlated."""
        columns = np.column_stack([self.rows["parameters"][window], self.rows["edges"][window].sum(axis=1)])
        if len(self.moving) == 1 or len(columns) < 5 * len(self.moving):
            return
        logs, simplexes = np.log(columns[:, self.moving]), np.append(self.prior.values[:, 7], 0)[self.moving]
        for simplex in set(simplexes) - {0}:
            logs[:, simplexes == simplex] -= logs[:, simplexes == simplex].mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(np.cov(logs.T))
        # A simplex leaves one axis without variance; it becomes a second step along the widest.
        chosen = np.where(np.arange(len(axes)) < len(set(simplexes) - {0}), -1, np.arange(len(axes)))
        self.ladder.directions[:, self.moving] = axes.T[chosen]
        self.ladder.steps[:] = np.clip(
            2 * np.sqrt(variances[chosen].clip(1e-8) / self.ladder.heats[:, None]), 0, 5
        )

    def save(self, path: Path, key: str, chains: int) -> None:
        state = {"seed": self.seed, "done": self.done, "rng": self.rng.bit_generator.state}
        note = json.dumps({"key": key, "chains": chains} | state)
        rows: dict[str, Any] = {name: array[: self.done] for name, array in self.rows.items()}
        with atomic_output(path, overwrite=True) as temporary, temporary.open("wb") as file:
            np.savez(file, note=note, **self.ladder._asdict(), **rows)

    def resume(self, path: Path, key: str, chains: int) -> None:
        """The number of ``chains`` must match too, since they tune in teams."""
        try:
            with np.load(path) as file:
                note, arrays = json.loads(str(file["note"])), dict(file)
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is not a checkpoint of a tree sampler. Choose another folder."
            ) from error
        if note.get("key") != key or note.get("chains", chains) != chains:
            raise InputError(
                f"{path} is from a run with other data, priors, settings or seed. Repeat that call exactly, with "
                f"random_seed={note.get('seed')}, or choose another folder."
            )
        self.done, self.rng.bit_generator.state = note["done"], note["rng"]
        for name, array in (self.ladder._asdict() | self.rows).items():
            array[: len(arrays[name])] = arrays[name]
