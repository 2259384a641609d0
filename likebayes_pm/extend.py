"""The parts from which the built-in families are made, for writing one of your own.

docs/extending.md explains them in order, and examples/admixture.py uses them to build a whole family.
"""

from likebayes_pm.core.checks import as_counts, as_numbers
from likebayes_pm.core.conjugate import Conjugate
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.factory.building import building, data, dimension
from likebayes_pm.core.factory.parameters import FREE, flat_dirichlet, parameter
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX, Support
from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import (
    ClosedForms,
    EMStep,
    Figures,
    HiddenStates,
    Likelihood,
    NewData,
    OwnRoutes,
    Resampling,
    SampleSpace,
    StandardTests,
    StartingValues,
)
from likebayes_pm.markov.forward.ops import as_leave_one_out, forward_terms

__all__ = [
    "FREE",
    "NONNEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "SIMPLEX",
    "ClosedForms",
    "Conjugate",
    "EMStep",
    "Figures",
    "HiddenStates",
    "KernelOp",
    "Kernels",
    "Likelihood",
    "LikelihoodOp",
    "NewData",
    "OwnRoutes",
    "Resampling",
    "SampleSpace",
    "SimulatedRV",
    "StandardTests",
    "StartingValues",
    "Support",
    "as_counts",
    "as_leave_one_out",
    "as_numbers",
    "building",
    "data",
    "dimension",
    "flat_dirichlet",
    "forward_terms",
    "kernel",
    "parameter",
    "route",
]
