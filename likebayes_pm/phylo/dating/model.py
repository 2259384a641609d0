"""The `dated_phylogeny` factory."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, claim, data
from likebayes_pm.core.factory.parameters import Parameter, is_free, refuse_unused
from likebayes_pm.core.factory.supports import POSITIVE
from likebayes_pm.core.options import route
from likebayes_pm.inference.model.simulation import draws_of
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.phylo.alignment_likelihood import add_alignment
from likebayes_pm.phylo.branch_lengths import matched_tree
from likebayes_pm.phylo.clock import branch_durations, require_root, rough_ages
from likebayes_pm.phylo.dating.clocks import add_branch_rates, add_own_rates, pseudo_observations
from likebayes_pm.phylo.dating.starts import rough_lengths, rough_rate
from likebayes_pm.phylo.dating.timeline import Timeline
from likebayes_pm.phylo.dating.tree_priors import add_node_ages, add_tip_ages
from likebayes_pm.phylo.distribution import Phylogenetic, PhylogeneticRV
from likebayes_pm.phylo.site_models import SiteModels
from likebayes_pm.phylo.substitution.names import refuse_constant_sites


class DatedPhylogeneticRV(PhylogeneticRV):
    likelihood = "likebayes_pm.phylo.dating.routes:DatedTreeRoutes"


class DatedPhylogenetic(Phylogenetic):
    """`Phylogenetic`, with the starting values and figures of a time tree."""

    rv_op = DatedPhylogeneticRV()


@route
def dated_phylogeny(
    alignment: Any,
    tree: Any,
    substitution: str | Mapping[str, str] | None = None,
    *,
    dates: Any = None,
    calibrations: Any = None,
    clock: Literal["strict", "lognormal", "autocorrelated"] = "strict",
    tree_prior: Literal["coalescent", "exponential_growth", "skygrid", "yule", "birth_death"] | None = None,
    collapse: bool = True,
    clock_rate: Parameter = None,
    clock_sigma: Parameter = None,
    branch_rate: Parameter = None,
    population_size: Parameter = None,
    growth_rate: Parameter = None,
    skygrid_sigma: Parameter = None,
    grid: Any = None,
    birth_rate: Parameter = None,
    death_rate: Parameter = None,
    sampling_fraction: Parameter = None,
    kappa: Parameter = None,
    exchange_rates: Parameter = None,
    frequencies: Parameter = None,
    gamma_shape: Parameter = None,
    p_invariant: Parameter = None,
    partitions: Any = None,
    shared: str | Collection[str] = (),
    partition_share: Parameter = None,
    name: str = "",
) -> pm.Model:
    r"""A model of an alignment on a rooted tree whose nodes have ages.

    .. math:: \text{length of branch } b = r_b \, (t_{\mathrm{parent}(b)} - t_b)

    The ages :math:`t` run back from the latest tip and follow the tree prior. The rates :math:`r` follow the
    clock. Default priors are stated in terms of a time scale :math:`T`: the oldest calibration or the span of
    the dates, whichever is greater; with neither, the age that ``clock_rate`` gives the root.

    Parameters
    ----------
    alignment, substitution, kappa, exchange_rates, frequencies, gamma_shape, p_invariant, partitions, name
        As for `phylogeny`.
    tree
        A rooted tree. A polytomy is resolved by the dates and the substitutions of its children.
    dates
        The tips' dates: a table or its path, a mapping, ``"names"`` if each taxon's name ends in one, or a
        function of the name. A date is a decimal year, an ISO date, or a range. ``2009`` and ``"2009-05"``
        are ranges too, over which ``tip_date`` is uniform; ``2009.0`` is exact. Age 0 is the end of the
        range that starts last, so a tip with a vaguer date can have a negative age.
    calibrations
        A mapping from clades to their ages, or a table with the columns clade, lower and upper. A clade is a
        tuple of taxa, which stands for their most recent common ancestor, or ``"root"``. An age is
        ``(lower, upper)`` for `SoftBounds`, either of which may be None; any ``.dist()``; or a number.
    clock
        ``"strict"``: every branch has ``clock_rate``. ``"lognormal"``: each has its own, independently
        LogNormal(log ``clock_rate``, ``clock_sigma``). ``"autocorrelated"``: the log rate is a Brownian motion
        from ``clock_rate`` at the root, whose standard deviation reaches ``clock_sigma`` at the latest tip.
    tree_prior
        By default ``"coalescent"`` if the tips have dates, and otherwise ``"birth_death"``.
    collapse
        Take the tree's internal branches of length zero for polytomies, since a search orders them arbitrarily.
        False, or ``branch_rate``, keeps them. The tree's lengths play no other part.
    clock_rate, clock_sigma
        By default LogNormal(log(0.02 / T), 2.5) substitutions per site and unit of time, and
        Exponential(mean 1/3).
    branch_rate
        In place of a clock: the rate of each branch, by label or in the order of ``tree.node_names()[:-1]``.
    population_size, growth_rate
        Of the `Coalescent`, at the latest tip. By default LogNormal(log T, 2) and Normal(0, 5 / T).
    skygrid_sigma, grid
        The skygrid's log size is a random walk over the ages ``grid``, whose standard deviation reaches
        ``skygrid_sigma`` at the last. By default Gamma(2, 1), and 10 equal pieces up to a rough age of the root.
    birth_rate, death_rate, sampling_fraction
        Of `BirthDeath`. By default LogNormal(log(2 / T), 1.5), Uniform(0, ``birth_rate``) and 1.
    shared, partition_share
        As for `phylogeny`. Each partition has its own clock, unless ``shared`` lists ``"clock"``.

    Returns
    -------
    pm.Model
        It also reports ``node_age``, ``root_age``, ``mean_rate`` (the branches' rates, weighted by their
        durations) and, with dates, ``root_date``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> tree = lb.root_to_tip(lb.example_data("dengue4.nwk"), dates="names").tree
    >>> model = lb.dated_phylogeny(lb.example_data("dengue4.fasta"), tree, "JC69", dates="names")
    >>> [variable.name for variable in model.free_RVs]
    ['tip_date', 'population_size', 'node_age', 'clock_rate']
    """
    alignment, tree = as_alignment(alignment), as_tree(tree)
    matched_tree(tree, alignment)
    require_root(
        tree, "Root it with tree.rooted(outgroup), or by the dates with root_to_tip(tree, dates).tree."
    )
    common = [shared] if isinstance(shared, str) else list(shared)
    common = ["branch_length" if item == "clock" else item for item in common]
    sites = SiteModels(alignment.select(tree.taxa), substitution, common, partitions)
    if sites.variable_only:
        refuse_constant_sites(sites.alignment)
    of_clock = {"clock_rate": clock_rate, "clock_sigma": clock_sigma}
    own_rates = branch_rate is not None and not is_free(branch_rate)
    timeline = Timeline.read(tree, sites.alignment, dates, calibrations, collapse and not own_rates)
    if own_rates:
        refuse_unused(
            of_clock | {"clock": None if clock == "strict" else clock}, ["branch_rate"], "branch_rate="
        )
    of_tree = {"population_size": population_size, "growth_rate": growth_rate, "skygrid_sigma": skygrid_sigma}
    of_tree |= {"grid": grid, "birth_rate": birth_rate, "death_rate": death_rate}
    of_tree |= {"sampling_fraction": sampling_fraction}
    of_sites = {"kappa": kappa, "exchange_rates": exchange_rates, "frequencies": frequencies}
    of_sites |= {"gamma_shape": gamma_shape, "p_invariant": p_invariant}
    codes, meanings, parents = sites.alignment.codes.T, sites.alignment.meanings, timeline.tree.parents
    time_scale, rough_root_age = _time_scales(
        timeline, rough_lengths(codes, meanings, parents), branch_rate if own_rates else clock_rate
    )

    with building(name) as model:
        observed, dims = add_alignment(sites.alignment)
        tensors = sites.add_parameters(of_sites, dims[0], partition_share)
        scale, tip_ages = data("time_scale", time_scale), add_tip_ages(timeline)
        tree_prior = tree_prior or ("coalescent" if timeline.tip_ages.any() else "birth_death")
        ages = add_node_ages(timeline, tip_ages, tree_prior, of_tree, scale, rough_root_age)
        durations, clocks = branch_durations(tip_ages, ages, parents), sites.groups.dims("branch_length")
        data("clock_per_partition", bool(clocks))
        if own_rates:
            rates = add_own_rates(timeline, tree.node_names()[:-1], branch_rate, clocks)
        else:
            clock_of_site = (
                sites.partitions.sites if clocks and sites.partitions else np.zeros(len(codes), int)
            )
            observations = pseudo_observations(codes, meanings, parents, clock_of_site)
            rates = add_branch_rates(
                timeline, clock, of_clock, clocks, (durations, ages[-1], scale), observations
            )
        lengths = rates * durations
        pm.Deterministic(claim("mean_rate"), lengths.sum(axis=-1) / durations.sum(), dims=clocks)
        pm.Deterministic(claim("root_age"), ages[-1])
        if dates is not None:
            pm.Deterministic(claim("root_date"), pm.modelcontext(None)["latest_date"] - ages[-1])
        process, parts = sites.process(tensors, lengths, dims[0])
        DatedPhylogenetic(
            claim("alignment"),
            timeline.tree,
            *process,
            sites=parts,
            meanings=meanings,
            reversible=True,
            variable_only=sites.variable_only,
            observed=observed,
            dims=dims,
        )
    return model


def _time_scales(timeline: Timeline, lengths: NDArray, given_rate: Parameter) -> tuple[float, float]:
    """The unit of time of the default priors, and a rough age of the root. Refuses data that fix no time."""
    parents, tip_ages, quantiles = timeline.tree.parents, timeline.typical_tip_ages, timeline.quantiles
    if quantiles or timeline.dates_differ:
        rate = rough_rate(lengths, parents, tip_ages, quantiles)
        scale = max([np.ptp(tip_ages), *(median for _, median, _ in quantiles.values())])
        return scale, rough_ages(lengths / rate, parents, tip_ages)[-1]
    if given_rate is None or is_free(given_rate):
        cause = "There are no dates" if timeline.dates is None else "The tips may all have the same date"
        raise InputError(
            f"{cause} and there is no calibration, so the sequences fix only rate times time. Give dates= that "
            "differ, calibrations=, or clock_rate= as a number or a prior from other evidence."
        )
    if isinstance(given_rate, Variable):
        rates = draws_of(given_rate, 101, np.random.default_rng(0))
    else:
        rates = as_numbers(
            list(given_rate.values()) if isinstance(given_rate, Mapping) else given_rate, "clock_rate"
        )
    median_rate = POSITIVE.check(np.asarray(np.median(rates)), "clock_rate")
    root_age = float(f"{rough_ages(lengths / median_rate, parents, tip_ages)[-1]:.2g}")
    return root_age, root_age
