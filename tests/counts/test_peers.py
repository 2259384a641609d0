"""Other programs' results on small data, recorded with their recipes, so that these tests need no other files."""

import pytest

import likebayes_pm as lb
from tests.counts.helpers import write_vcf

Y = [0, 3, 1, 0, 7, 3, 12, 5, 0, 2, 9, 1]
T = [1, 2, 1, 1, 2, 1, 3, 2, 1, 1, 1, 2]
X = [4.1, 5.3, 3.2, 6.0, 2.2, 9.4, 4.8, 1.7]

# By the call in R 4.2.2 with MASS 7.3-58.2: our model, and R's log-likelihood and estimates.
R_FITS = {
    "glm(Y ~ offset(log(T)), poisson)": (
        lambda: lb.poisson(Y, exposure=T),
        -31.659039460,
        {"rate": 2.3888889},
    ),
    "glm.nb(Y ~ offset(log(T)), control = glm.control(1e-12, 100))": (
        lambda: lb.negative_binomial(Y, exposure=T),
        -27.366832193,
        {"mean": 2.2775335, "alpha": 1.4272143},
    ),
    "glm(cbind(Y, 12 - Y) ~ 1, binomial)": (lambda: lb.binomial(Y, 12), -49.104864499, {"prob": 0.2986111}),
    "fitdistr(X, 'normal')": (lambda: lb.normal(X), -17.975720642, {"mean": 4.5875, "sd": 2.2887974}),
    "fitdistr(X, 'exponential')": (lambda: lb.exponential(X), -20.186681707, {"rate": 0.2179837}),
    "fitdistr(X, 'gamma', control = list(reltol = 1e-14))": (
        lambda: lb.gamma(X),
        -17.232813276,
        {"shape": 4.0629008, "rate": 0.8856459},
    ),
}


@pytest.mark.parametrize("call", R_FITS)
def test_fits_equal_those_of_r(call):
    build, log_likelihood, estimates = R_FITS[call]
    fit = lb.fit_ml(build())
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-7)
    # Both sides optimise numerically, and at a maximum an estimate has half the digits of the likelihood.
    assert {name: fit.estimates[name].item() for name in estimates} == pytest.approx(estimates, rel=1e-4)


def test_the_dirichlet_multinomial_equals_dirmult():
    """R's dirmult 0.1.3-5 on the same table. Its log-likelihood is given with the multinomial coefficients."""
    fit = lb.fit_ml(lb.dirichlet_multinomial(lb.example_data("str_allele_counts.csv")))
    assert fit.log_likelihood == pytest.approx(-135.986597, abs=1e-4)
    assert fit.estimates["overdispersion"].item() == pytest.approx(0.00564977, rel=1e-3)


@pytest.mark.parametrize(
    ("chrom", "counts", "p"),
    [
        ("1", [30, 14, 6, 0, 0], 0.0646598),
        ("1", [12, 36, 2, 0, 0], 0.000838881),
        ("1", [49, 0, 1, 0, 0], 0.010101),
        ("X", [14, 8, 8, 17, 3], 0.0044009),
        ("X", [9, 16, 5, 11, 9], 1),
    ],
)
def test_exact_p_values_equal_those_of_plink(tmp_path, chrom, counts, p):
    """PLINK v2.00a3.5 printed these six digits for ``plink2 --vcf a.vcf --update-sex sex.txt --hardy``."""
    calls = [call for call, n in zip(["0/0", "0/1", "1/1", "0", "1"], counts, strict=True) for _ in range(n)]
    path = write_vcf(tmp_path / "a.vcf", [("G", calls)], chrom)
    scan = lb.hardy_weinberg_scan(path, sex=["F"] * 30 + ["M"] * 20)
    assert scan["exact_p"].item() == pytest.approx(p, rel=1e-5)
