"""The public distributions of independent observations, whose family is chosen by name."""

from typing import Any

import pymc as pm
from pytensor.graph import Variable

from likebayes_pm.core.errors import choose
from likebayes_pm.counts.binomial import BINOMIAL
from likebayes_pm.counts.gamma import GAMMA
from likebayes_pm.counts.normal import NORMAL
from likebayes_pm.counts.poisson import POISSON
from likebayes_pm.counts.univariate.distributions import FamilyDistribution, FrequencyTableRV, ObservationsRV

_FAMILIES = {family.name: family for family in (POISSON, BINOMIAL, NORMAL, GAMMA)}


class Observations(pm.Distribution):
    """Independent observations, one for each of ``sizes`` (their exposures or trials; else ones).

    ``law`` is "normal" (the ``inputs`` are mean and sd), "gamma" (shape and rate), "events" (a mixture of
    negative binomials) or "trials" (of beta-binomials). The last two take the components' weights and means,
    a dispersion (0 for the Poisson and the binomial), and the least and greatest count kept.
    """

    @classmethod
    def dist(cls, law: str, sizes: Any, *inputs: Any, **kwargs: Any) -> Variable:
        family = _FAMILIES[choose("law", law, _FAMILIES)]
        return FamilyDistribution.dist(
            ObservationsRV.of(family, family.title(*inputs)), [sizes, *inputs], **kwargs
        )


class FrequencyTable(pm.Distribution):
    """How often each of ``values`` occurs among ``n`` `Observations` of one ``size``.

    The density is that of the observations written out in any one order, so that a table and its list have
    the same likelihood. Counts end with the value -1, for all that have no row.
    """

    @classmethod
    def dist(cls, law: str, n: Any, values: Any, size: Any, /, *inputs: Any, **kwargs: Any) -> Variable:
        family = _FAMILIES[choose("law", law, _FAMILIES)]
        return FamilyDistribution.dist(
            FrequencyTableRV.of(family, family.title(*inputs)), [n, values, size, *inputs], **kwargs
        )
