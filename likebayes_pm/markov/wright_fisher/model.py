"""The factory for selection and drift, from allele counts over time."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, is_free, is_prior, parameter, refuse_unused
from likebayes_pm.core.factory.scales import Rate, data_scale
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, is_random
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.options import route
from likebayes_pm.core.times import as_durations, shown_time
from likebayes_pm.markov.wright_fisher.distribution import UNIFORM, AlleleCounts
from likebayes_pm.markov.wright_fisher.fixation import (
    SELECTION,
    checked_fitness,
    genotype_fitness,
    grid_for,
    grid_rule,
)
from likebayes_pm.markov.wright_fisher.samples import SampleColumns, Samples, spread_entries

_MAX_SIZE_FROM_ONE_COPY = 10**7
_ADDED_START_VARIANCE = 9.0  # in log odds; with 1, neutral series from a rare allele are rejected more often

_MAX_SELECTION_SD = 0.5
_SELECTION_OVER_SPAN = 20  # the default prior's sd of s, times the generations spanned


@route
def wright_fisher(
    table: Any,
    *,
    time: Any = "time",
    count: Any = "count",
    size: Any = "size",
    series: Any = None,
    generation_time: Any = None,
    ago: bool = False,
    population_size: Parameter = "free",
    selection: Parameter = None,
    dominance: Parameter = None,
    fitness: Parameter = None,
    mutation: Parameter = 0,
    origin: Parameter = None,
    initial_frequency: Parameter = None,
    initial_variance: Parameter = None,
    method: Literal["auto", "exact", "grid"] = "auto",
    grid: int | None = None,
    name: str = "",
) -> pm.Model:
    """Selection and drift in a diploid Wright-Fisher population, from samples taken over time.

    Each generation, selection acts on Hardy-Weinberg proportions, alleles mutate, and 2N copies are drawn
    binomially. A sample's count is binomial at the population's frequency, which is summed out.

    Parameters
    ----------
    table
        A path or table with a row for each sample. Rows without a count are left out.
    time, count, size
        Its columns: when, the copies of the allele, and all the gene copies sampled.
    series
        One or more columns that tell apart independent replicates or loci, which share the parameters. Left
        out, a column such as ``replicate`` or ``locus`` does so; False makes all the rows one series.
    generation_time, ago
        The length of a generation in the table's unit of time, and whether those times count backwards.
        Left out, times are generations. Dates and durations need one, such as ``"14 days"`` or 14.
    population_size : parameter
        N, in diploid individuals. Default prior: log-normal around 1000 with sigma 2.
    selection, dominance : parameters
        s and h: 0, 1 and 2 copies have fitness 1, 1 + hs and 1 + s. Left out, s is free and h is 0.5. Default
        priors: s normal above -1, with sd 20 over the generations spanned, at most 0.5; h uniform on 0 to 1.
    fitness : (genotype,) parameter
        The three fitnesses, in place of s and h. With ``"free"`` or a scalar prior the first is 1, and the
        others are ``relative_fitness``; by default log-normal around 1, with the sd of s.
    mutation : (direction,) parameter
        The chance per generation of a change to the allele, and from it. Default prior: Beta(1, 1000).
    origin : parameter
        The time at which the allele arose as one copy. Left out, the process starts at the first sample.
        Default prior: uniform over twice the span of the samples, back from the allele's first sighting.
    initial_frequency : parameter
        The frequency at that start. Left out, it is one copy at an origin; or else it is summed out: for
        a model's only series as ``"uniform"``, and for several over a broad range around their first samples.
    initial_variance : parameter
        Makes the log odds of the series' starts normal, with this variance and the median ``initial_frequency``,
        which is then free unless given. Default prior: exponential with mean 2.
    method, grid
        ``"exact"`` follows every number of copies; ``"grid"`` a diffusion on ``grid`` intervals of frequency,
        by default as many as N and the samples call for. ``"auto"`` is exact for a fixed N up to 200.
    name
        A prefix for the variables and dimensions.

    Returns
    -------
    pymc.Model

    Examples
    --------
    These samples were simulated with N = 2000 and s = 0.04:

    >>> import likebayes_pm as lb
    >>> model = lb.wright_fisher(lb.example_data("allele_series.csv"), population_size=2000)
    >>> print(lb.fit_ml(model).point["selection"].round(2))
    0.05
    """
    length = as_durations(1 if generation_time is None else generation_time, "generation_time")
    generation = POSITIVE.check(length, "generation_time")
    columns = SampleColumns(time, count, size, series, (-1 if ago else 1) / float(generation))
    samples = columns.read(table)
    columns = replace(columns, dated=samples.dated)
    if generation_time is None and samples.clock != "number":
        raise InputError(
            f"{time} holds {samples.clock}s, not generations. Give the length of one in days, as in "
            "generation_time=14."
        )
    if initial_variance is not None and origin is None and initial_frequency is None:
        initial_frequency = "free"
    uniform = isinstance(initial_frequency, str) and initial_frequency == "uniform"
    if initial_variance is not None and (uniform or initial_frequency is None):
        raise InputError(
            "initial_variance is the spread around initial_frequency. Give that too, or neither."
        )
    with building(name) as model:
        individuals = parameter(
            "population_size",
            population_size,
            default=lambda: pm.LogNormal.dist(np.log(1000), 2),
            support=POSITIVE,
        )
        known_size = _fixed(individuals)
        if known_size is not None and known_size < 1:
            raise InputError(f"population_size is {known_size:g}. Give at least 1 diploid individual.")
        intervals = grid_for(method, known_size, samples.sizes.max(), grid)
        rates = parameter(
            "mutation",
            mutation,
            default=lambda: pm.Beta.dist(1, 1000),
            support=PROBABILITY,
            dims=[dimension("direction", ["to", "from"])],
        )
        birth = start = variance = None
        if origin is not None:
            birth, start = _origin(origin, samples, columns), 0.5 / pt.maximum(individuals, 1)
        if uniform:
            start = None
        elif initial_frequency is not None:
            start = parameter(
                "initial_frequency", initial_frequency, default=pm.Uniform.dist, support=PROBABILITY
            )
        elif origin is None:
            start, variance = _default_starts(samples)
        elif (known_size or 0) > _MAX_SIZE_FROM_ONE_COPY:
            raise InputError(
                f"population_size is {known_size:g}, and the grid resolves one copy only up to "
                f"{_MAX_SIZE_FROM_ONE_COPY:,}. Leave origin= out, or give initial_frequency= with it."
            )
        if initial_variance is not None:
            variance = parameter(
                "initial_variance",
                initial_variance,
                default=lambda: pm.Exponential.dist(0.5),
                support=NONNEGATIVE,
            )
        known_birth = None if birth is None else _fixed(birth)
        beginning = -np.inf if known_birth is None else known_birth
        frequencies = abs(intervals) if intervals else 2 * (known_size or 1)
        columns.refuse_long(samples, beginning, frequencies)
        generations = samples.times * columns.generations_per_unit
        span = generations.max() - (generations.min() if known_birth is None else known_birth)
        weights = _fitness(selection, dominance, fitness, max(span, 1))
        sample = [dimension("time_point", len(samples.counts))]
        dimension("series", samples.series)
        sizes = data("sample_size", samples.sizes, sample)
        sizes.tag.columns = columns
        # Unless the user chose it, the grid follows new data and a new value of a fixed size.
        rule = grid_rule(method, None if known_size is None else individuals, sizes.max(), xp=pt)
        AlleleCounts(
            "allele_counts",
            sizes,
            data("sample_time", samples.times, sample) * columns.generations_per_unit,
            individuals,
            weights,
            rates,
            start,
            birth,
            data("series_start", samples.first, sample),
            rule if grid is None else data("grid", intervals),
            variance,
            observed=data("sample_count", samples.counts, sample),
            dims=sample,
        )
    return model


def _fixed(variable: Variable) -> float | None:
    return None if is_random(variable) else float(current_values([variable])[0])


def _default_starts(samples: Samples) -> tuple[Variable, Variable]:
    """The median start and the variance of the starts' log odds, shared by all the series of the model.

    A uniform start acts as one more copy of each allele in the first sample. A lone series keeps it, but over
    several it adds up, and rare alleles would seem to decline. Their starts are instead centred on the first
    samples, and so widely spread that using those samples twice adds next to no information.
    """
    scale = data_scale("starts", samples.first_log_odds(), observed=False)
    entries = scale.data("first_log_odds", spread_entries)
    count, mean, variance = entries[0], entries[1], entries[2]
    return pt.switch(count > 1, pt.sigmoid(mean), UNIFORM), variance + _ADDED_START_VARIANCE


def _origin(origin: Parameter, samples: Samples, columns: SampleColumns) -> Variable:
    """The origin, in generations."""
    per_unit = columns.generations_per_unit
    if not (isinstance(origin, Variable) or is_free(origin)):
        origin = columns.as_times(origin, "origin")
    sighted = samples.times[samples.counts > 0] if samples.counts.any() else samples.times
    sighting = sighted[np.argmin(sighted * per_unit)]

    def default() -> Variable:
        earliest = sighting - 2 * max(np.ptp(samples.times * per_unit), 1) / per_unit
        ends = data("origin_range", sorted([earliest, sighting]))
        return pm.Uniform.dist(ends[0], ends[1])

    variable = parameter("origin", origin, default=default, support=REAL)
    if (value := _fixed(variable)) is not None and (value - sighting) * per_unit > 0 and samples.counts.any():
        raise InputError(
            f"origin is {shown_time(value, samples.dated)}, after the allele was seen at time "
            f"{shown_time(sighting, samples.dated)}. Give an earlier origin, "
            "or check ago=, which says whether times count backwards."
        )
    return variable * per_unit


def _fitness(selection: Parameter, dominance: Parameter, fitness: Parameter, generations: float) -> Variable:
    scale = data_scale("generations", Rate(1, generations), observed=False)

    def sd() -> Variable:
        return scale.data(
            "selection_scale", lambda span: min(_MAX_SELECTION_SD, _SELECTION_OVER_SPAN * span.rate)
        )

    if fitness is None:
        s = parameter(
            "selection",
            selection,
            default=lambda: pm.TruncatedNormal.dist(0, sd(), lower=-1),
            support=SELECTION,
        )
        h = parameter(
            "dominance", 0.5 if dominance is None else dominance, default=pm.Uniform.dist, support=REAL
        )
        weights, what = pt.stack(genotype_fitness(s, h)), "(1, 1 + dominance * selection, 1 + selection)"
    else:
        refuse_unused({"selection": selection, "dominance": dominance}, ["fitness"], "A model given fitness=")
        genotype, what = [dimension("genotype", 3)], "fitness"

        def default() -> Variable:
            return pm.LogNormal.dist(0, sd())

        if is_free(fitness) or (is_prior(fitness) and shape_of(fitness) != (3,)):
            carriers = [dimension("carrier", [1, 2])]
            rest = parameter("relative_fitness", fitness, default=default, support=NONNEGATIVE, dims=carriers)
            return pm.Deterministic(claim("fitness"), pt.concatenate([np.ones(1), rest]), dims=genotype)
        weights = parameter("fitness", fitness, default=default, support=NONNEGATIVE, dims=genotype)
    if not is_random(weights):
        checked_fitness(current_values([weights])[0].tolist(), what)
    return weights
