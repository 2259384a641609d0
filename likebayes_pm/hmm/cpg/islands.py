"""Calling CpG islands along chromosomes, by exact posterior decoding a block at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.core.progress import progress_bars
from likebayes_pm.hmm.cpg.model import CpGModel, dna_records, human_model, kmer_rows
from likebayes_pm.io.tracks import runs
from likebayes_pm.markov.forward.hidden_chain import HiddenChain
from likebayes_pm.markov.forward.log_space import GRADIENT

BLOCK = 2**18

_FIRST_PASS = 0.4  # its share of the work, for the progress bar


def smooth_in_blocks(
    initial: NDArray,
    transition: NDArray,
    log_emission: NDArray,
    rows: Callable[[int, int], NDArray],
    steps: int,
    advance: Callable[[float], None] = lambda steps: None,
    block: int = BLOCK,
) -> Iterator[tuple[int, NDArray]]:
    """Yield each block's first step and its state probabilities given the whole sequence.

    A pass from the right keeps, for each block, the probability of everything from its first step on, given
    the state there. The block before sees that vector as the emission of one extra step. Every entry of
    ``transition`` must be positive, so that these vectors cannot underflow.

    ``rows(start, stop)`` gives the emission rows of those steps. ``advance`` is told the work as it is done,
    which adds up to ``steps``.
    """
    starts, states = range(0, steps, block), len(initial)
    futures = np.ones((len(starts) + 1, states))

    def chain(number: int, first: NDArray) -> HiddenChain:
        block_rows = rows(starts[number], min(starts[number] + block, steps))
        with np.errstate(divide="ignore"):
            table = np.vstack([log_emission, np.log(futures[number + 1])])
        return HiddenChain(first, transition, table, np.append(block_rows, np.int32(len(log_emission))))

    for number in reversed(range(1, len(starts))):
        # The likelihood is linear in the initial distribution, so its gradient is the vector wanted.
        futures[number] = chain(number, np.full(states, 1 / states)).solve(GRADIENT)[1][0]
        advance(_FIRST_PASS * min(block, steps - starts[number]))
    for number, start in enumerate(starts):
        table = chain(number, initial).smoothed()
        future = futures[number + 1]
        initial = np.divide(table[-1], future, out=np.zeros(states), where=future > 0)
        initial /= initial.sum()
        advance((1 - _FIRST_PASS if number else 1.0) * (len(table) - 1))
        yield start, table[:-1]


_COLUMNS = {
    "chrom": "str",
    "start": "int64",
    "end": "int64",
    "probability": "float64",
    "cpg": "int64",
    "gc": "float64",
    "observed_expected": "float64",
}


@checked
def cpg_islands(
    fasta: Any,
    *,
    threshold: float = 0.5,
    min_length: int = 200,
    skip_masked: bool = False,
    model: CpGModel | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Find CpG islands by exact posterior decoding of a hidden Markov model.

    An island is a run of bases whose probability of an island state exceeds ``threshold``, cut back to its
    first and last CG. One chromosome is held at a time, and a gap in the assembly is never an island.

    Parameters
    ----------
    fasta
        The path of a FASTA file, which may be compressed; a mapping of names to DNA; Biopython records; or DNA.
    threshold
        Raise it for fewer false islands, lower it to miss fewer.
    min_length
        The shortest island to report, in bases.
    skip_masked
        Treat lower-case (soft-masked) bases as unknown. By default letter case makes no difference.
    model
        From `train_cpg_model`. The default was trained on human DNA.
    progressbar
        Whether to show the progress through the bases.

    Returns
    -------
    pandas.DataFrame
        ``chrom``, ``start`` (from 0) and ``end`` (excluded); ``probability``, the mean over the island's
        bases; its number of ``cpg``, its ``gc`` fraction, and its ``observed_expected`` ratio of CpG.
        `write_bed` saves it.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> bases = "ATTGCATACA" * 200 + "GCGCCGGCGA" * 60 + "ATTGCATACA" * 200
    >>> lb.cpg_islands({"toy": bases})[["chrom", "start", "end"]]
      chrom  start   end
    0   toy   2001  2599
    """
    if not (isinstance(threshold, int | float) and 0 < threshold < 1):
        raise InputError(f"threshold is {threshold!r}. Give a probability between 0 and 1, such as 0.5.")
    min_length = whole_number(min_length, "min_length")
    if not isinstance(model, CpGModel | None):
        raise InputError(
            f"model is a {type(model).__name__}. Give the result of train_cpg_model, or leave it out."
        )
    model, rows = model or human_model(), []
    with progress_bars(progressbar) as bar:
        task = bar.add_task("Reading", total=None)
        for name, sequence in dna_records(fasta):
            bar.update(task, description=name, total=len(sequence) + 1, completed=0)
            blocks = island_probabilities(sequence, model, skip_masked, partial(bar.advance, task))
            rows += [(name, *island) for island in _islands(sequence, blocks, threshold, min_length)]
            del sequence
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def island_probabilities(
    sequence: str,
    model: CpGModel,
    skip_masked: bool = False,
    advance: Callable[[float], None] = lambda steps: None,
    block: int = BLOCK,
) -> Iterator[tuple[int, NDArray]]:
    """Yield each block's first position, and the probability that each of its bases is in an island."""
    rows = partial(kmer_rows, sequence, order=model.order, skip_masked=skip_masked)
    island = model.is_island().astype(float)
    for start, table in smooth_in_blocks(
        model.initial, model.transition, model.log_emission(), rows, len(sequence), advance, block
    ):
        yield start, table @ island


def _runs_above(blocks: Iterator[tuple[int, NDArray]], threshold: float) -> Iterator[tuple[int, NDArray]]:
    """The start and the probabilities of each run above the threshold, joined across blocks."""
    pieces: list[NDArray] = []
    first = last = 0
    for offset, probabilities in blocks:
        for start, end in zip(*runs(probabilities > threshold), strict=True):
            if pieces and offset + start > last:
                yield first, np.concatenate(pieces)
                pieces = []
            if not pieces:
                first = int(offset + start)
            last = offset + end
            pieces.append(probabilities[start:end].astype(np.float32))
    if pieces:
        yield first, np.concatenate(pieces)


def _islands(
    sequence: str, blocks: Iterator[tuple[int, NDArray]], threshold: float, min_length: int
) -> Iterator[tuple]:
    for start, probabilities in _runs_above(blocks, threshold):
        bases = sequence[start : start + len(probabilities)].upper()
        left, right = bases.find("CG"), bases.rfind("CG") + 2
        if left < 0 or right - left < min_length:
            continue
        c, g, cpg = (bases.count(kmer, left, right) for kmer in ("C", "G", "CG"))
        length, probability = right - left, min(probabilities[left:right].mean(dtype=float), 1.0)
        yield start + left, start + right, probability, cpg, (c + g) / length, cpg * length / (c * g)
