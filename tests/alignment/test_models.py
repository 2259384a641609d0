"""pair_hmm and profile_hmm as PyMC models, through the inference routes."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, optimize, stats
from scipy.special import betaln, gammaln

import likebayes_pm as lb
from likebayes_pm.alignment.alphabets import DNA
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.likelihoods import likelihoods
from tests.alignment.oracles import random_sequence

PEPTIDES = "CTRPNNNTRKSIIRPQIGPGQAFYATGDIGDIRQAHC", "CGRPNNHRIKGLRIGPGRAFFAMGAIRGGEIRQAHC"
DNA_PAIR = "ACGTCGCAAGGCTTAACCGT", "ACGTGCAAGGATTAACGCGT"
SITES = {"a": "AC-T", "b": "AC-T", "c": "AGGT", "d": "A--T"}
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


def test_an_aligned_profile_has_its_evidence_and_estimates_in_closed_form():
    model = lb.profile_hmm(SITES)
    emissions = sum(
        gammaln(4) - gammaln(4 + sum(c)) + gammaln(np.add(c, 1)).sum() for c in ([4], [2, 1], [4])
    )
    opens = [(0, 4), (0, 4), (1, 2), (0, 4), (0, 4), (1, 3), (0, 2)]  # insertions at 4 nodes, deletions at 3
    gaps = sum(betaln(1 + a, 19 + b) - betaln(1, 19) for a, b in opens) + 2 * np.log(0.5)
    [family] = likelihoods(model)
    assert family.conjugate().log_evidence == pytest.approx(emissions + gaps + np.log(1 / 4), abs=1e-12)
    best = {name: value[0] for name, value in family.closed_form_ml(family.value[None]).items()}
    np.testing.assert_allclose(best["emission"][1], [0, 2 / 3, 1 / 3, 0])
    np.testing.assert_allclose(best["delete_open"], [0, 1 / 4, 0])
    by_hand = 2 * np.log(4 / 27) + np.log(27 / 256) + np.log(1 / 4)
    assert lb.log_likelihood(model, **best) == pytest.approx(by_hand, abs=1e-12)


def test_credible_intervals_of_a_profile_are_those_of_the_conjugate_posterior():
    model = lb.profile_hmm(SITES)
    result = lb.sample(model, random_seed=1, progressbar=False)
    posterior = result.posterior
    assert (
        stats.kstest(
            posterior.emission.sel(position=2, residue="C").values.ravel(), stats.beta(3, 4).cdf
        ).pvalue
        > 0.01
    )
    assert stats.kstest(posterior.insert_open.sel(node=2).values.ravel(), stats.beta(2, 21).cdf).pvalue > 0.01
    profile = lb.fitted_profile(model, result)
    assert profile.consensus == "ACT"
    assert profile.transition.MI[2] == pytest.approx(2 / 23, abs=0.005)
    [figure] = likelihoods(model)[0].figures(result).values()
    assert len(figure.axes[0].collections) == 2  # letters and intervals


def test_statistics_for_predictive_checks_by_hand():
    [family], [pairs] = likelihoods(lb.profile_hmm(SITES)), likelihoods(lb.pair_hmm("AAAAAAC", "AAAAAACGT"))
    assert list(family.statistics(family.value).values()) == pytest.approx([3, 1 / 3, 0.5**0.5, 10 / 11, 0.5])
    assert list(pairs.statistics(pairs.value).values()) == pytest.approx([8, 0.75, 2, 0.5])


def test_a_gapless_profile_is_the_chapters_scoring_matrix():
    emission = np.array([[0.7, 0.1, 0.1, 0.1], [0.2, 0.3, 0.4, 0.1]])
    model = lb.profile_hmm(["AC", "AG", "TG"], gaps=False)
    assert [rv.name for rv in model.free_RVs] == ["emission"]
    assert lb.log_likelihood(model, emission=emission) == pytest.approx(
        np.log(0.7 * 0.3 * 0.7 * 0.4 * 0.1 * 0.4)
    )
    with pytest.raises(InputError, match="'sequence2' does not fill"):
        lb.profile_hmm(["AC", "A-"], gaps=False)


def test_the_closed_form_steps_aside_for_an_ambiguous_match_or_a_hierarchy():
    assert likelihoods(lb.profile_hmm(["ACGTAC", "ACRTAC"]))[0].conjugate() is None
    with pm.Model() as model:
        lb.profile_hmm(SITES, insert_open=pm.Beta("rate", 1, 9), name="family")
    assert likelihoods(model)[0].conjugate() is None


def small_family():
    rng = np.random.default_rng(0)
    kept = (rng.random(8) > 0.1 for _ in range(25))
    return [
        "".join(
            b if rng.random() > 0.1 else random_sequence(rng, 2)
            for b, k in zip("GATTACAG", keep, strict=True)
            if k
        )
        for keep in kept
    ]


def test_baum_welch_steps_climb_the_likelihood():
    model = lb.profile_hmm(small_family(), aligned=False, length=8)
    [family] = likelihoods(model)
    step, [point], trace = family.em_step(), family.starts(np.random.default_rng(0), None), []
    start = lb.log_likelihood(model, **point)
    for _ in range(30):
        value, point = step(point)
        trace.append(value)
    assert trace[0] == pytest.approx(start, abs=1e-9)
    assert (np.diff(trace) > -1e-6).all()
    assert trace[-1] > trace[0] + 5
    assert lb.fitted_profile(model, point).consensus == "GATTACAG"
    probabilities, path = (
        route(model, point, sequence="sequence1") for route in (lb.state_probabilities, lb.viterbi)
    )
    assert (probabilities.sum("position") < 1 + 1e-6).all()
    assert (np.diff(path[path > 0]) > 0).all()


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: lb.pair_hmm([DNA_PAIR] * 2, substitution="HKY85+G4", long_gap_share="free"),
        lambda: lb.profile_hmm(small_family()[:6], aligned=False, length=8),
    ],
)
def test_plain_pymc_and_new_data_work(build):
    model = build()
    with model:
        result = pm.sample(
            20, tune=30, chains=1, random_seed=1, progressbar=False, compute_convergence_checks=False
        )
        pm.compute_log_likelihood(result, progressbar=False)
        predicted = pm.sample_posterior_predictive(result, random_seed=1, progressbar=False)
    [family] = likelihoods(model)
    assert predicted.posterior_predictive["sequences"].shape == (1, 20, *family.value.shape)
    point = {rv.name: result.posterior[rv.name].values[0, 0] for rv in model.free_RVs}
    terms = result.log_likelihood["sequences"].values[0, 0]
    assert terms.sum() == pytest.approx(lb.log_likelihood(model, **point), abs=1e-9)
    lb.set_data(model, [DNA_PAIR] if family.unit == "pair" else small_family()[:1])
    assert lb.log_likelihood(model, **point) == pytest.approx(terms[0], abs=1e-9)


def test_new_rows_must_have_the_columns_of_the_models_alignment():
    model = lb.profile_hmm(SITES)
    expected = likelihoods(lb.set_data(model, {"e": "AC-T"}))[0].value.copy()
    np.testing.assert_array_equal(likelihoods(lb.set_data(model, {"e": "ACT"}))[0].value, expected)
    with pytest.raises(InputError, match="5 columns, and the model's had 4"):
        lb.set_data(model, {"e": "-AC-T"})


def test_a_new_pair_is_given_as_to_the_factory():
    model = lb.set_data(lb.pair_hmm(*DNA_PAIR), "ACG", y="AG")
    assert [DNA.decode(row) for row in likelihoods(model)[0].value[0]] == ["ACG", "AG"]
