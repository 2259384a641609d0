"""pair_hmm as a PyMC model, through the inference routes."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import likebayes_pm as lb
from likebayes_pm.alignment.alphabets import DNA
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods

PEPTIDES = "CTRPNNNTRKSIIRPQIGPGQAFYATGDIGDIRQAHC", "CGRPNNHRIKGLRIGPGRAFFAMGAIRGGEIRQAHC"
DNA_PAIR = "ACGTCGCAAGGCTTAACCGT", "ACGTGCAAGGATTAACGCGT"
TRUTH = {"distance": 0.3, "kappa": 4.0, "gap_open": 0.05, "gap_extend": 0.6}


def simulated_pairs(count, mean_length, seed):
    model = lb.pair_hmm([("A", "A")] * count, substitution="K80", mean_length=mean_length, **TRUTH)
    [family] = likelihoods(model)
    codes = family.rv.owner.op.simulate(np.random.default_rng(seed), *current_values(family.inputs))
    return [tuple(map(DNA.decode, pair)) for pair in codes]


@pytest.mark.parametrize(
    ("pair", "options"),
    [
        (DNA_PAIR, {"substitution": "K80", "distance": 0.2, "kappa": 3}),
        (
            DNA_PAIR,
            {"substitution": "TN93", "distance": 0.2, "kappa": [3, 5], "frequencies": [0.1, 0.2, 0.3, 0.4]},
        ),
        (PEPTIDES, {"substitution": "LG", "distance": 0.8, "mode": "local"}),
        (PEPTIDES, {"substitution": "BLOSUM62"}),
    ],
)
def test_the_model_and_align_pair_agree(pair, options):
    options = options | {"gap_open": 0.1, "gap_extend": 0.4}
    model, aligned = lb.pair_hmm(*pair, **options), lb.align_pair(*pair, method="viterbi", **options)
    assert lb.log_likelihood(model) == pytest.approx(aligned.log_probability, abs=1e-9)
    np.testing.assert_allclose(lb.state_probabilities(model), aligned.match_probabilities, atol=1e-6)
    path = lb.viterbi(model)
    assert ("".join(path.x.values), "".join(path.y.values)) == aligned.rows


def test_without_gaps_the_model_is_jukes_cantor_with_a_geometric_length():
    model = lb.pair_hmm("AACGT", "AACCT", substitution="JC69", gap_open=0, gap_extend=0)
    differ = 0.75 * (1 - np.exp(-4 / 3 * 0.3))
    expected = 5 * np.log(1 / 4) + 4 * np.log(1 - differ) + np.log(differ / 3) + stats.geom.logpmf(6, 1 / 6)
    assert lb.log_likelihood(model, distance=0.3) == pytest.approx(expected, abs=1e-12)


def test_log_odds_are_the_ratio_to_the_unrelated_model():
    unrelated = lb.pair_hmm(*PEPTIDES, substitution="BLOSUM45", mode="unrelated")
    gaps = {"gap_open": 0.05, "gap_extend": 0.4}
    for mode, share in (("global", 1), ("local", 0)):
        aligned = lb.align_pair(*PEPTIDES, mode=mode, **gaps)
        found = lb.log_likelihood(unrelated, linked_lengths=share, **gaps)
        assert found == pytest.approx(aligned.log_probability - aligned.log_odds, abs=1e-9)
    with pytest.raises(ModelError, match="no alignment"):
        lb.viterbi(unrelated)


def test_each_pair_can_have_its_own_distance():
    pairs, gaps = (
        {"near": DNA_PAIR, "far": ("ACGT", "TTGCA")},
        {"gap_open": 0.1, "gap_extend": 0.4, "kappa": 2, "substitution": "K80"},
    )
    together = lb.pair_hmm(pairs, shared_distance=False, mean_length=9, **gaps)
    apart = [lb.pair_hmm(*pair, mean_length=9, **gaps) for pair in pairs.values()]
    expected = lb.log_likelihood(apart[0], distance=0.1) + lb.log_likelihood(apart[1], distance=0.9)
    assert lb.log_likelihood(together, distance={"far": 0.9, "near": 0.1}) == pytest.approx(
        expected, abs=1e-9
    )
    with pytest.raises(InputError, match="'near', 'far'"):
        lb.viterbi(together, {"distance": [0.1, 0.9]})


def test_the_likelihood_of_simulated_pairs_peaks_near_the_true_parameters():
    model = lb.pair_hmm(simulated_pairs(150, 30, seed=0), mean_length=30)
    found = optimize.minimize(
        lambda values: -lb.log_likelihood(model, **dict(zip(TRUTH, values, strict=True))),
        [0.5, 2, 0.1, 0.4],
        method="SLSQP",
        bounds=[(0.01, 2), (0.1, 20), (0.001, 0.5), (0.01, 0.95)],
    )
    np.testing.assert_allclose(found.x, list(TRUTH.values()), rtol=0.25)  # three standard errors of the worst
    assert -found.fun - lb.log_likelihood(model, **TRUTH) < stats.chi2.ppf(0.99, 4) / 2


@pytest.mark.slow
def test_parameters_are_recovered_from_simulated_pairs():
    fit = lb.fit_ml(lb.pair_hmm(simulated_pairs(100, 60, seed=0), mean_length=60))
    assert fit.converged
    for name, value in TRUTH.items():
        assert abs(fit.estimates[name] - value) < 3 * fit.std_errors[name] < 0.4 * value


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((["ACGT", "ACG", "AC"],), {}, "two at a time"),
        (([("ACGT", "ACG", "A")],), {}, "not two sequences"),
        (DNA_PAIR, {"mode": "unrelated", "distance": 1}, "no parameter distance"),
        (DNA_PAIR, {"long_gap_extend": 0.9}, "no parameter long_gap_extend"),
        (DNA_PAIR, {"gap_open": 11}, "probability"),
        (DNA_PAIR, {"substitution": "JC69", "kappa": 2}, "no parameter kappa"),
        (PEPTIDES, {"substitution": "JC69"}, "not a DNA symbol"),
    ],
)
def test_bad_pairs_are_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        lb.pair_hmm(*arguments, **options)


@pytest.mark.slow
def test_the_posterior_and_evidence_of_a_distance_match_quadrature():
    model = lb.pair_hmm(*DNA_PAIR, substitution="JC69", gap_open=0.1, gap_extend=0.4)
    grid = np.linspace(0, 1, 400) ** 2 * 15
    options = {"substitution": "JC69", "gap_open": 0.1, "gap_extend": 0.4}
    likelihood = np.exp([lb.align_pair(*DNA_PAIR, distance=t, **options).log_probability for t in grid])
    density = likelihood * stats.halfnorm.pdf(grid, scale=0.4)
    total = integrate.simpson(density, x=grid)
    posterior = lb.sample(model, random_seed=1, progressbar=False)
    mean = integrate.simpson(density * grid, x=grid) / total
    assert float(posterior.posterior.distance.mean()) == pytest.approx(mean, rel=0.1)
    found = lb.evidence(model, posterior, random_seed=1)
    assert found.log == pytest.approx(np.log(total), abs=4 * found.se + 1e-3)


@pytest.mark.slow
def test_credible_intervals_cover_and_bayes_factors_find_the_true_model():
    pairs = simulated_pairs(40, 40, seed=1)
    models = {name: lb.pair_hmm(pairs, substitution=name, mean_length=40) for name in ("JC69", "K80")}
    models["unrelated"] = lb.pair_hmm(pairs, mode="unrelated", mean_length=40)
    posterior = lb.sample(models["K80"], draws=300, chains=2, random_seed=1, progressbar=False).posterior
    for name, value in TRUTH.items():
        assert posterior[name].quantile(0.002) < value < posterior[name].quantile(0.998)
    comparison = lb.compare(models, draws=300, chains=2, random_seed=1, progressbar=False)
    assert comparison.bayes_factor("K80", "JC69") > 1e4
    assert comparison.bayes_factor("JC69", "unrelated") > 1e4


def test_a_new_pair_is_given_as_to_the_factory():
    model = lb.set_data(lb.pair_hmm(*DNA_PAIR), "ACG", y="AG")
    assert [DNA.decode(row) for row in likelihoods(model)[0].value[0]] == ["ACG", "AG"]
