"""The files that a family adds to the folder of ``likebayes run``, such as the trees of a phylogeny."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import Figures
from likebayes_pm.inference.compare.analysis import Analysis
from likebayes_pm.io.text import atomic_output
from likebayes_pm.results.checkpoints import Checkpoints
from likebayes_pm.results.fingerprints import fingerprint

if TYPE_CHECKING:
    import pymc as pm

_MAX_STEM_LENGTH = 80
_CHAIN = "{chain}"

type Writers = dict[Path, Callable[[Analysis, Path], None]]


def family_writers(models: Mapping[str, "pm.Model"], folder: Path, chains: int) -> dict[str, Writers]:
    """The files of each model that has any. A name is made safe, and distinct even if case is ignored."""
    found: dict[str, Writers] = {}
    stems = set()
    for number, (name, model) in enumerate(models.items(), start=1):
        stem = re.sub(r"[^\w+]+", "_", name, flags=re.ASCII)[:_MAX_STEM_LENGTH]
        if stem.lower() in stems:
            stem += f"-{number}"
        by_end = {}
        for likelihood in likelihoods(model, Figures):
            for end, write in likelihood.files().items():
                if _CHAIN not in end:
                    by_end[end] = write
                    continue
                for chain in range(chains):
                    by_end[end.replace(_CHAIN, str(chain + 1))] = partial(_write_chain, write, chain)
        if by_end:
            stems.add(stem.lower())
            found[name] = {folder / f"{stem}.{end}": write for end, write in by_end.items()}
    return found


def _write_chain(write: Callable[[Analysis, Path], None], chain: int, analysis: Analysis, path: Path) -> None:
    assert analysis.posterior is not None
    write(replace(analysis, posterior=analysis.posterior.isel(chain=[chain])), path)


@dataclass(frozen=True)
class FamilyFiles:
    """Writes each model's files once, and notes that in ``store``, so that a resumed run knows them for its own.

    ``keys`` name the models' checkpoints.
    """

    writers: Mapping[str, Writers]
    store: Checkpoints
    keys: Mapping[str, str]
    overwrite: bool

    def written_with(self, name: str) -> int | None:
        """The seed with which this run, or an interrupted one that it resumes, wrote the model's files."""
        return self.store.get(fingerprint(self.keys[name], "files"))

    def write(self, name: str, analysis: Analysis) -> None:
        writers, seed = self.writers.get(name, {}), analysis.provenance.random_seed
        earlier = self.written_with(name)
        if not writers or (earlier == seed and all(path.exists() for path in writers)):
            return
        overwrite = self.overwrite or earlier is not None
        with ExitStack() as stack:  # so that none appears unless all were written
            for path, write in writers.items():
                write(analysis, stack.enter_context(atomic_output(path, overwrite)))
        self.store.put(fingerprint(self.keys[name], "files"), seed)
