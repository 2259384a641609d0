"""Weir and Cockerham's moment estimates of F-statistics."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.options import checked
from likebayes_pm.core.seeds import generator
from likebayes_pm.counts.hardy_weinberg.loci.kernels import sample_summaries
from likebayes_pm.io.genotypes.reading import read_genotypes
from likebayes_pm.io.genotypes.study import Study, count_study


class Diversity(NamedTuple):
    """Locus by population: the share of heterozygotes, and Nei's unbiased gene diversity within the population.

    Both are NaN where fewer than two individuals were typed.
    """

    observed: NDArray
    expected: NDArray

    @property
    def fis(self) -> NDArray:
        return 1 - _ratio(self.observed, self.expected)


def _ratio(numerator: Any, denominator: Any) -> NDArray:
    return numerator / np.where(abs(denominator) > 1e-12, denominator, np.nan)


def _sums(study: Study) -> tuple[NDArray, NDArray, NDArray]:
    """Locus by population, the heterozygotes and n Σp²; and for each locus the latter of the pooled sample."""
    sizes = np.ascontiguousarray(study.sizes)
    copies, homozygotes, _ = sample_summaries(
        np.ascontiguousarray(study.counts), study.pairs, study.first, sizes
    )

    def by_locus(values: NDArray) -> NDArray:
        return np.add.reduceat(values, study.first[:-1])

    within = by_locus(copies**2) / np.maximum(4 * sizes, 1)
    pooled = by_locus(copies.sum(axis=1) ** 2) / np.maximum(4 * sizes.sum(axis=1), 1)
    return sizes - by_locus(homozygotes), within, pooled


def diversity(study: Study) -> Diversity:
    heterozygotes, squares, _ = _sums(study)
    n = np.where(study.sizes > 1, study.sizes, np.nan)
    return Diversity(heterozygotes / n, (n - squares - heterozygotes / (2 * n)) / (n - 1))


def variance_components(study: Study) -> NDArray:
    """Locus by component: between populations, between individuals within them, and within individuals."""
    heterozygotes, squares, pooled = _sums(study)
    n, populations = study.sizes.sum(axis=1), np.count_nonzero(study.sizes, axis=1)
    heterozygotes, squares = heterozygotes.sum(axis=1), squares.sum(axis=1)
    # The mean squares of the nested analysis of variance.
    genes = _ratio(heterozygotes, n)
    individuals = _ratio(2 * (n - squares) - heterozygotes, n - populations)
    between = _ratio(2 * (squares - pooled), populations - 1)
    typical_size = _ratio(n - _ratio((study.sizes**2).sum(axis=1), n), populations - 1)
    return np.column_stack([(between - individuals) / (2 * typical_size), (individuals - genes) / 2, genes])


def from_components(components: NDArray) -> dict[str, NDArray]:
    a, b, c = np.moveaxis(components, -1, 0)
    return {"fis": _ratio(b, b + c), "fst": _ratio(a, a + b + c), "fit": _ratio(a + b, a + b + c)}


@checked
def f_statistics(
    genotypes: Any,
    *,
    by: Literal["locus", "population"] | None = None,
    prob: float = 0.95,
    replicates: int = 2000,
    random_seed: Any = None,
) -> pd.DataFrame:
    r"""The moment estimates of F_IS, F_ST and F_IT of Weir and Cockerham (1984), as Genepop and FSTAT give them.

    With a, b and c the variance between populations, between individuals, and within individuals,

    .. math:: F_{IS} = b / (b + c), \qquad F_{ST} = a / (a + b + c), \qquad F_{IT} = (a + b) / (a + b + c)

    Unlike the parameters of `hardy_weinberg`, they can be negative.

    Parameters
    ----------
    genotypes
        The table from `read_genotypes`, or its file.
    by
        Give a row for each locus, or for each population, in place of one for the whole study.
    prob, replicates, random_seed
        For the intervals, which come from resampling the loci. They are too narrow with under about ten loci.

    Returns
    -------
    DataFrame
        ``fis``, ``fst`` and ``fit``, each with ``_lower`` and ``_upper``. A locus has no intervals, and a
        population only ``fis``.

    Examples
    --------
    >>> import pandas as pd
    >>> import likebayes_pm as lb
    >>> table = pd.DataFrame({"pop": list("aabb"), "L1": ["A/A", "A/G", "G/G", "A/G"]})
    >>> lb.f_statistics(table, by="locus").round(2).loc["L1"].tolist()
    [0.0, 0.2, 0.2]
    """
    tail, replicates = (1 - interval_probability(prob)) / 2, whole_number(replicates, "replicates")
    study, rng = count_study(read_genotypes(genotypes)), generator(random_seed)
    if by == "locus":
        return pd.DataFrame(from_components(variance_components(study)), pd.Index(study.loci, name="locus"))
    parts = population_components(study) if by else variance_components(study)[:, None]
    weights = (
        np.bincount(rng.integers(len(parts), size=len(parts)), minlength=len(parts))
        for _ in range(replicates)
    )
    known = np.nan_to_num(parts)
    estimates = from_components(known.sum(axis=0))
    resampled = from_components(np.array([np.tensordot(weight, known, 1) for weight in weights]))
    columns: dict[str, NDArray] = {}
    for name in ["fis"] if by or len(study.populations) == 1 else estimates:
        lower, upper = pd.DataFrame(resampled[name]).quantile([tail, 1 - tail]).to_numpy()
        columns |= {name: estimates[name], f"{name}_lower": lower, f"{name}_upper": upper}
    return pd.DataFrame(columns, pd.Index(study.populations, name="population") if by else ["all"])


def population_components(study: Study) -> NDArray:
    """Locus by population by component, for each population alone."""
    observed, expected = np.nan_to_num(diversity(study))
    return np.stack([np.zeros_like(observed), expected - observed, observed], axis=-1)
