"""One chain over trees: its start, tuning, draws and checkpoint."""

import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import atomic_output
from likebayes_pm.phylo.search.encoding import unlink
from likebayes_pm.phylo.search.searching import Search, impossible
from likebayes_pm.phylo.search.settings import Settings
from likebayes_pm.phylo.topology.cycles import Ladder, Prior, run_cycles

CHECKPOINT_SECONDS = 20.0


class Chain:
    """A cold chain and its heated helpers. ``rows`` holds the tuning draws and then the kept ones."""

    def __init__(
        self, settings: Settings, prior: Prior, seed: np.random.SeedSequence, heated: int, rows: int
    ) -> None:
        self.prior, self.seed, self.rng = prior, seed.entropy, np.random.default_rng(seed)
        search = Search(settings, self.rng)
        self.bench, m = search.bench, search.bench.messages
        rungs, branches, size = heated + 1, 2 * m.taxa - 3, len(settings.values)
        starts = []
        for _ in range(rungs):
            self.bench.place(*search.parsimony_start())
            starts.append((m.back.copy(), m.branch.copy(), m.lengths[:branches].copy()))
        back, branch, lengths = map(np.array, zip(*starts, strict=True))
        self.moving = np.append(np.flatnonzero(prior.values[:, 6]), size)
        self.ladder = Ladder(
            (1 + 1.6 / np.sqrt(branches + len(self.moving))) ** -np.arange(rungs, dtype=float),
            np.arange(rungs),
            back,
            branch,
            lengths,
            values=np.tile(settings.values, (rungs, 1)),
            groups=np.tile(settings.groups, (rungs, 1)),
            tops=np.zeros(rungs),
            directions=np.eye(size + 1)[self.moving],
            steps=np.full((rungs, len(self.moving)), 0.2),
            tally=np.zeros(3, np.int64),
        )
        self.done = 0
        self.rows = {
            "parents": np.zeros((rows, branches), np.int64),
            "edges": np.zeros((rows, branches)),
            "parameters": np.zeros((rows, size)),
            "model": np.zeros((rows, 7 * prior.jumping), np.int64),
            "height": np.zeros(rows),
            "counts": np.zeros((rows, 3), np.int64),
        }

    def advance(self, cycles: int, tuning: bool) -> float:
        """Run some cycles, and return the cold chain's log-likelihood."""
        run_cycles(self.bench.messages, self.bench.guide, self.rng, self.prior, self.ladder, cycles, tuning)
        if not (top := self.ladder.tops[self.ladder.order[0]]) > -np.inf:
            raise impossible()
        return top

    def run(
        self, tune: int, thin: int, on_draw: Callable[[], None], checkpoint: Path | None = None, key: str = ""
    ) -> dict[str, NDArray]:
        """Fill the remaining rows, and return those after the first ``tune``. ``key`` identifies the run."""
        ladder, rows, saved = self.ladder, self.rows, time.monotonic()
        branches = np.empty(rows["parents"].shape[1], np.int64)
        while (row := self.done) < len(rows["height"]):
            rows["height"][row], state = self.advance(thin, row < tune), ladder.order[0]
            unlink(ladder.back[state], ladder.branch[state], True, rows["parents"][row], branches)
            rows["edges"][row], rows["parameters"][row] = (
                ladder.lengths[state, branches],
                ladder.values[state],
            )
            rows["counts"][row] = ladder.tally
            if self.prior.jumping:
                rows["model"][row] = ladder.groups[state, [0, 1, 2, 3, 4, 5, -1]]
            elif row + 1 in (tune // 2, 3 * tune // 4):
                self._learn_directions(slice(row // 3, row + 1))
            self.done += 1
            if checkpoint and (
                self.done == len(rows["height"]) or time.monotonic() - saved > CHECKPOINT_SECONDS
            ):
                self.save(checkpoint, key)
                saved = time.monotonic()
            on_draw()
        return {name: array[tune:] for name, array in rows.items()}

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

    def save(self, path: Path, key: str) -> None:
        note = json.dumps(
            {"key": key, "seed": self.seed, "done": self.done, "rng": self.rng.bit_generator.state}
        )
        rows: dict[str, Any] = {name: array[: self.done] for name, array in self.rows.items()}
        with atomic_output(path, overwrite=True) as temporary, temporary.open("wb") as file:
            np.savez(file, note=note, **self.ladder._asdict(), **rows)

    def resume(self, path: Path, key: str) -> None:
        try:
            with np.load(path) as file:
                note, arrays = json.loads(str(file["note"])), dict(file)
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is not a checkpoint of a tree sampler. Choose another folder."
            ) from error
        if note.get("key") != key:
            raise InputError(
                f"{path} is from a run with other data, priors, settings or seed. Repeat that call exactly, with "
                f"random_seed={note.get('seed')}, or choose another folder."
            )
        self.done, self.rng.bit_generator.state = note["done"], note["rng"]
        for name, array in (self.ladder._asdict() | self.rows).items():
            array[: len(arrays[name])] = arrays[name]
