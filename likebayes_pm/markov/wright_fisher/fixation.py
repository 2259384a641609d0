"""The Wright-Fisher process at known parameter values: its chain, and the fate of an allele."""

from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.linalg import solve_banded

from likebayes_pm.core.checks import as_numbers, whole_number
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.factory.supports import NONNEGATIVE, PROBABILITY, Support
from likebayes_pm.core.options import checked
from likebayes_pm.markov.chain import Chain
from likebayes_pm.markov.chain_analysis import MAX_STATES
from likebayes_pm.markov.wright_fisher.generation_kernels import frequencies, generation
from likebayes_pm.markov.wright_fisher.kernels import RESOLUTION

SELECTION = Support("a selection coefficient of -1 or more", -1.0)
POPULATION = Support("a number of diploid individuals, at least 1", 1.0)

MAX_EXACT_SIZE = 5000
MAX_GRID = 4000

_AUTO_EXACT_SIZE = 200  # the largest population for which method="auto" takes the exact chain
_MIN_GRID = 200
_MIN_FREE_SIZE_GRID = 1024
_MAX_GENERATIONS = 1e12
_MAX_BAND = 2**24


def grid_for(
    method: str, population_size: float | None, sample_size: float = 0, grid: int | None = None
) -> int:
    """Check the user's choices, and give the number of grid intervals; see `grid_rule`."""
    choose("method", method, ["auto", "exact", "grid"])
    whole = population_size is not None and float(2 * population_size).is_integer()
    size = population_size if whole and population_size is not None else np.inf
    if method == "exact" and (size > MAX_EXACT_SIZE or grid is not None):
        raise InputError(
            f'method="exact" needs a fixed, whole population_size up to {MAX_EXACT_SIZE:,}, and no grid. '
            'Use method="grid".'
        )
    if grid is not None:
        return whole_number(grid, "grid", minimum=16, maximum=MAX_GRID)
    return int(grid_rule(method, population_size, sample_size))


def grid_rule(method: str, size: Any, sample_size: Any, maximum: float = MAX_GRID, xp: Any = np) -> Any:
    """The number of grid intervals, or 0 for the exact chain. ``xp`` is NumPy or PyTensor.

    The spacing is half the standard deviation of a generation's drift, or of the largest sample. A ``size``
    that is not fixed (None) gets a negative number, which is an upper limit; see `kernels.grid_at`.
    """
    needed = xp.ceil(RESOLUTION * xp.sqrt(2.0 * xp.maximum(0 if size is None else size, sample_size)))
    if size is None:
        return -xp.clip(needed, _MIN_FREE_SIZE_GRID, maximum)
    limit = {"auto": _AUTO_EXACT_SIZE, "exact": np.inf, "grid": 0}[method]
    return xp.where((size <= limit) & (2 * size % 1 <= 0), 0, xp.clip(needed, _MIN_GRID, maximum))


def genotype_fitness(selection: Any, dominance: Any) -> list[Any]:
    """The fitness of 0, 1 and 2 copies of the allele, as numbers or tensors."""
    return [1.0, 1 + dominance * selection, 1 + selection]


def checked_fitness(fitness: Any, what: str = "fitness") -> NDArray:
    values = NONNEGATIVE.check(as_numbers(fitness, what), what)
    if values.shape != (3,) or not values.any():
        raise InputError(f"{what} is {fitness!r}. Give three numbers, not all 0: for 0, 1 and 2 copies.")
    return values


def _fitness(selection: float, dominance: float, fitness: Any = None) -> NDArray:
    if fitness is not None:
        if (selection, dominance) != (0, 0.5):
            raise InputError("fitness replaces selection and dominance. Give one or the other.")
        return checked_fitness(fitness)
    s = SELECTION.check(as_numbers(selection, "selection"), "selection")
    h = as_numbers(dominance, "dominance")
    return checked_fitness(genotype_fitness(s, h), "(1, 1 + dominance * selection, 1 + selection)")


@checked
def wright_fisher_chain(
    population_size: int,
    selection: float = 0,
    dominance: float = 0.5,
    *,
    fitness: Any = None,
    mutation: Any = 0,
) -> Chain:
    r"""The exact Wright-Fisher chain of the number of copies of an allele.

    .. math:: T_{kl} = \binom{2N}{l} p_k^l (1 - p_k)^{2N - l}

    Here :math:`p_k` is k / 2N after selection and then mutation.

    Parameters
    ----------
    population_size
        N, in diploid individuals.
    selection, dominance, fitness, mutation
        As for `wright_fisher`, but as numbers.

    Returns
    -------
    Chain
        Its states are 0 to 2N copies.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> print(lb.wright_fisher_chain(1).transition(1).values.round(2))
    [[1.   0.   0.  ]
     [0.25 0.5  0.25]
     [0.   0.   1.  ]]
    """
    copies = 2 * whole_number(population_size, "population_size", maximum=(MAX_STATES - 1) // 2)
    rates = PROBABILITY.check(as_numbers(mutation, "mutation"), "mutation")
    if rates.shape not in [(), (2,)]:
        raise InputError(
            f"mutation has shape {rates.shape}. Give one rate, or two: to the allele and from it."
        )
    weights, nodes = _fitness(selection, dominance, fitness), frequencies(float(copies), 0)
    [band], reach = generation(nodes, weights, rates * np.ones(2), float(copies), True, False)
    diagonal, start = np.nonzero(band)
    matrix = np.zeros((copies + 1, copies + 1))
    matrix[start, start + diagonal - reach] = band[diagonal, start]
    return Chain(matrix)


@checked
def fixation(
    population_size: Any,
    selection: Any = 0,
    dominance: Any = 0.5,
    *,
    frequency: Any = None,
    method: Literal["auto", "exact", "grid"] = "auto",
) -> xr.Dataset:
    """The fate of an allele under the Wright-Fisher process without mutation.

    Parameters
    ----------
    population_size, selection, dominance, method
        As for `wright_fisher`.
    frequency
        Where the allele starts; by default at one copy. This and the three parameters may be arrays or
        DataArrays, such as posterior draws, and broadcast against each other.

    Returns
    -------
    Dataset
        The ``probability`` of fixation, the mean ``generations`` until fixation or loss, and the mean
        ``generations_to_fixation`` among the alleles that do fix (NaN if none can).

    Examples
    --------
    A new neutral allele among 100 diploids fixes with probability 1 / 200:

    >>> import likebayes_pm as lb
    >>> print(lb.fixation(100)["probability"].values.round(4))
    0.005
    """
    given = {"population_size": population_size, "selection": selection, "dominance": dominance}
    given["frequency"] = np.nan if frequency is None else frequency
    arrays = []
    for name, value in given.items():
        numbers = as_numbers(value, name, missing=frequency is None and name == "frequency")
        if isinstance(value, xr.DataArray):
            arrays.append(value.copy(data=numbers))
        elif numbers.ndim > 1:
            raise InputError(f"{name} has shape {numbers.shape}. Give a number, a list or a DataArray.")
        else:
            arrays.append(xr.DataArray(numbers, {name: numbers} if numbers.ndim else None))
    POPULATION.check(arrays[0].values, "population_size")
    PROBABILITY.check(arrays[3].values, "frequency")
    names = ["probability", "generations", "generations_to_fixation"]
    found = xr.apply_ufunc(_fate, *arrays, method, vectorize=True, output_core_dims=[()] * len(names))
    return xr.Dataset(dict(zip(names, found, strict=True)))


def _fate(size: float, selection: float, dominance: float, start: float, method: str) -> tuple[float, ...]:
    # One copy must be resolved, so the grid has no cap. Selection widens the band in proportion to it.
    """The three answers of `fixation`, by first-step analysis of the absorbing chain."""
    exact = grid_for(str(method), size) == 0
    grid = 0 if exact else int(grid_rule("grid", size, 0, np.inf))
    fitness, copies = _fitness(selection, dominance), 2.0 * size
    if grid > MAX_GRID and grid * (12 + grid * np.ptp(fitness) / fitness.max() / 8) > _MAX_BAND:
        raise InputError(
            f"population_size {size:g} with selection {selection:g} needs more than the limit of "
            f"{_MAX_BAND:,} transition probabilities. Give a smaller population_size; once it is far above "
            "1 / selection, the chance that one favoured copy fixes no longer depends on it."
        )
    nodes = frequencies(copies, grid)
    [band], reach = generation(nodes, fitness, np.zeros(2), copies, grid == 0, False)
    # The band of I - T, in LAPACK's layout, with rows of the identity for loss and fixation.
    inner = (nodes > 0) & (nodes < 1)
    band = -band * inner
    band[reach] = 0
    band[reach] = np.where(inner, -band.sum(axis=0), 1)
    layout = np.stack([np.roll(diagonal, d - reach) for d, diagonal in enumerate(band)])[::-1]
    widths = reach, len(band) - 1 - reach
    fixes, duration = solve_banded(widths, layout, np.column_stack([nodes == 1, inner]).astype(float)).T
    weighted = solve_banded(widths, layout, fixes * inner)
    at = 1 / copies if np.isnan(start) else start
    probability, mean, joint = (float(np.interp(at, nodes, values)) for values in (fixes, duration, weighted))
    if not 0 <= mean < _MAX_GENERATIONS:
        raise InputError(
            f"With population_size {size:g}, selection {selection:g} and dominance {dominance:g}, the allele "
            "stays polymorphic for over 10^12 generations, too long to compute. Try weaker selection."
        )
    return min(max(probability, 0.0), 1.0), mean, joint / probability if probability > 0 else np.nan
