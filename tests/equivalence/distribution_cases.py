"""A small instance of every distribution that PyMC exports. Each builds the variable "x" in the open model."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy import sparse

BASES = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
COVARIANCE = np.array([[2.0, 0.6], [0.6, 0.5]])
OTHER_COVARIANCE = np.array([[0.7, -0.2], [-0.2, 1.5]])
SHARES = np.array([0.2, 0.5, 0.3])


def case(name, *arguments, **options):
    """``options`` that are functions are called first, so that each use has distributions of its own."""

    def build(**more):
        given = {key: value() if getattr(value, "fresh", False) else value for key, value in options.items()}
        return getattr(pm, name)("x", *arguments, **given, **more)

    return build


def fresh(function):
    function.fresh = True
    return function


def dist(family, *arguments, **options):
    return fresh(lambda: family.dist(*arguments, **options))


def _plain(**arguments):
    return {name: case(name, *values) for name, values in arguments.items()}


def _shifted_exponential(scale, size):
    return pt.log(pm.Exponential.dist(1 / scale, size=size)) + 1


CONTINUOUS = _plain(
    AsymmetricLaplace=(1.5, 0.3, 2.0),
    Beta=(2.0, 3.5),
    Cauchy=(1.0, 2.0),
    ChiSquared=(3.0,),
    Exponential=(2.5,),
    Gamma=(2.5, 3.0),
    Gumbel=(1.0, 2.0),
    HalfCauchy=(2.0,),
    HalfNormal=(2.0,),
    HalfStudentT=(4.0, 2.0),
    Interpolated=(np.array([0.0, 1, 3]), np.array([1.0, 4, 2])),
    InverseGamma=(3.0, 2.0),
    Kumaraswamy=(2.0, 3.0),
    Laplace=(1.0, 2.0),
    LogNormal=(0.5, 0.7),
    Lognormal=(0.5, 0.7),
    Logistic=(1.0, 2.0),
    LogitNormal=(0.5, 0.7),
    Moyal=(1.0, 2.0),
    Normal=(1.0, 2.0),
    Pareto=(3.0, 2.0),
    Rice=(1.5, 0.7),
    SkewNormal=(3.0, 1.0, 2.0),
    Triangular=(1.0, 4.0, 2.0),
    Uniform=(1.0, 4.0),
    VonMises=(2.5, 1.5),
    Wald=(2.0, 3.0),
    Weibull=(1.5, 2.0),
    CAR=(np.ones(3), PATH, 0.8, 2.0),
    Dirichlet=(np.array([2.0, 3, 1.5]),),
    MvNormal=(np.ones(2), COVARIANCE),
    NormalMixture=([0.3, 0.7], [0.0, 2.0], [0.7, 1.5]),
    StickBreakingWeights=(2.0, 2),
    Wishart=(5, COVARIANCE),
) | {
    "ExGaussian": case("ExGaussian", 1.0, 0.5, nu=2.0),
    "StudentT": case("StudentT", 4.0, mu=1.0, sigma=2.0),
    "SkewStudentT": case("SkewStudentT", 2.0, 4.0, mu=1.0, sigma=2.0),
    "TruncatedNormal": case("TruncatedNormal", 1.0, 2.0, lower=0.5, upper=4.0),
    "Truncated": case("Truncated", dist=dist(pm.Logistic, 1.0, 2.0), lower=0.5),
    "Mixture": case(
        "Mixture", [0.3, 0.7], comp_dists=fresh(lambda: [pm.Gamma.dist(3, 2), pm.HalfNormal.dist(2)])
    ),
    "CustomDist": case("CustomDist", 2.0, dist=_shifted_exponential),
    "DensityDist": case("DensityDist", 2.0, dist=_shifted_exponential),
    "CAR, sparse": case("CAR", np.ones(3), sparse.csr_matrix(PATH.astype(float)), 0.8, 2.0),
    "CAR, two rows": case("CAR", np.ones(3), PATH, 0.8, 2.0, shape=(2, 3)),
    "CAR, in a mixture": case(
        "Mixture",
        [0.5, 0.5],
        comp_dists=fresh(lambda: [pm.CAR.dist(np.ones(3), PATH, alpha, 2.0) for alpha in (0.2, 0.7)]),
    ),
    "ICAR": case("ICAR", PATH, 1.5, 0.2),
    "KroneckerNormal": case("KroneckerNormal", np.ones(4), [COVARIANCE, OTHER_COVARIANCE], sigma=0.5),
    "MatrixNormal": case("MatrixNormal", np.ones((2, 2)), rowcov=COVARIANCE, colcov=OTHER_COVARIANCE),
    "MvStudentT": case("MvStudentT", 8.0, mu=np.ones(2), scale=COVARIANCE),
    "LKJCorr": case("LKJCorr", 3, 2.0),
    "LKJCholeskyCov": case("LKJCholeskyCov", 3.0, 3, sd_dist=dist(pm.Gamma, 9, 6), compute_corr=False),
    "WishartBartlett": case("WishartBartlett", COVARIANCE, 5),
    "ZeroSumNormal": case("ZeroSumNormal", 2.0, shape=3),
    "ZeroSumNormal, two axes": case("ZeroSumNormal", 2.0, shape=(2, 3), n_zerosum_axes=2),
    "GaussianRandomWalk": case("GaussianRandomWalk", 0.5, 2.0, init_dist=dist(pm.Normal, 1, 2), steps=2),
    "RandomWalk": case(
        "RandomWalk", innovation_dist=dist(pm.Logistic, 0, 2), init_dist=dist(pm.Normal, 1, 2), steps=2
    ),
    "MvGaussianRandomWalk": case(
        "MvGaussianRandomWalk",
        mu=np.ones(2),
        cov=COVARIANCE,
        init_dist=dist(pm.MvNormal, np.zeros(2), COVARIANCE),
        steps=1,
    ),
    "MvStudentTRandomWalk": case(
        "MvStudentTRandomWalk",
        nu=8.0,
        mu=np.ones(2),
        scale=COVARIANCE,
        init_dist=dist(pm.MvNormal, np.zeros(2), COVARIANCE),
        steps=1,
    ),
    "AR": case("AR", [0.6], 2.0, init_dist=dist(pm.Normal, 1, 2), steps=2),
    "GARCH11": case("GARCH11", 0.5, 0.2, 0.3, 1.5, steps=2),
    "EulerMaruyama": case(
        "EulerMaruyama", 0.5, lambda x, k: (-k * x, 2.0), (0.7,), init_dist=dist(pm.Normal, 1, 2), steps=2
    ),
}

DISCRETE = _plain(
    Bernoulli=(0.3,),
    BetaBinomial=(6, 2.0, 3.0),
    Binomial=(6, 0.3),
    Categorical=(SHARES,),
    DiracDelta=(2,),
    DirichletMultinomial=(4, 3 * SHARES),
    DiscreteUniform=(1, 5),
    DiscreteWeibull=(0.7, 1.5),
    Geometric=(0.6,),
    HurdleNegativeBinomial=(0.6, 2.0, 5.0),
    HurdlePoisson=(0.6, 2.0),
    HyperGeometric=(12, 5, 6),
    Multinomial=(4, SHARES),
    NegativeBinomial=(2.0, 5.0),
    OrderedLogistic=(0.3, np.array([-1.0, 1])),
    OrderedMultinomial=(0.3, np.array([-1.0, 1]), 4),
    OrderedProbit=(0.3, np.array([-1.0, 1])),
    Poisson=(2.0,),
    ZeroInflatedBinomial=(0.6, 6, 0.3),
    ZeroInflatedNegativeBinomial=(0.6, 2.0, 5.0),
    ZeroInflatedPoisson=(0.6, 2.0),
) | {
    "Censored, counts": case("Censored", dist=dist(pm.Poisson, 2.0), lower=1, upper=4),
    "Truncated, counts": case("Truncated", dist=dist(pm.Poisson, 3.0), lower=2, upper=6),
}

# A point mass at 0, and a density above it.
MIXED = {
    "Censored": case("Censored", dist=dist(pm.Normal, 1.0, 2.0), lower=0.0),
    "HurdleGamma": case("HurdleGamma", 0.6, 3.0, 2.0),
    "HurdleLogNormal": case("HurdleLogNormal", 0.6, 0.5, 0.7),
}

# What is refused as a prior, with the reason.
REFUSED = {name: (build, "probability on single values") for name, build in MIXED.items()} | {
    "Flat": (case("Flat"), "improper"),
    "HalfFlat": (case("HalfFlat"), "improper"),
    "DiracDelta, real": (case("DiracDelta", 1.5), "probability on single values"),
    "ICAR, islands": (case("ICAR", np.kron(np.eye(2, dtype=int), PATH)), "connected"),
    "ICAR, free scale": (lambda **more: pm.ICAR("x", PATH, pm.HalfNormal("sigma"), **more), "sigma"),
    "VonMises, ordered": (case("VonMises", shape=2, transform=transforms.ordered), "angle"),
    "RandomWalk, flat start": (case("GaussianRandomWalk", init_dist=dist(pm.Flat), steps=2), "improper"),
    "Truncated, geometric": (
        case("Truncated", dist=dist(pm.Geometric, 0.4), lower=2, upper=6),
        "Categorical",
    ),
    "PolyaGamma": (case("PolyaGamma", 1.0, 0.5), "gradient"),
    "Simulator": (case("Simulator", lambda rng, mean, size: rng.normal(mean, 1, size), 0.0), "no density"),
}

# Transforms that keep part of a prior, with the share kept where it is known exactly.
ORDERED = {
    "Normal": (case("Normal", 1.0, 2.0, shape=3, transform=transforms.ordered), 1 / 6),
    "HalfNormal": (case("HalfNormal", 2.0, shape=2, transform=transforms.ordered), 1 / 2),
    "Beta": (case("Beta", 2.0, 3.0, shape=(2, 2), transform=transforms.ordered), 1 / 4),
    "positive": (case("Gamma", 3, 2, shape=2, default_transform=transforms.Ordered(positive=True)), 1 / 2),
    "unlike": (case("Normal", [2.0, 0.0], transform=transforms.ordered), None),
    "Truncated": (
        case("Truncated", dist=dist(pm.Logistic), lower=0, shape=2, transform=transforms.ordered),
        None,
    ),
}
