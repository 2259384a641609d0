"""profile_hmm as a PyMC model; and both models under plain PyMC."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import betaln, gammaln

import likebayes_pm as lb
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.likelihoods import likelihoods
from tests.alignment.oracles import random_sequence

DNA_PAIR = "ACGTCGCAAGGCTTAACCGT", "ACGTGCAAGGATTAACGCGT"
SITES = {"a": "AC-T", "b": "AC-T", "c": "AGGT", "d": "A--T"}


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


def shared_by_all_positions(sequences, **options):
    with pm.Model() as model:
        emission, opens = pm.Dirichlet("composition", np.ones(4)), pm.Beta("opens", 1, 19)
        gaps = {"insert_open": opens, "insert_extend": 0.5, "delete_open": 0.1, "delete_extend": 0.5}
        lb.profile_hmm(sequences, emission=emission, **gaps, **options)
    return model


def test_parameters_that_all_positions_share_pool_their_counts():
    model = shared_by_all_positions(SITES)
    [family], residues = likelihoods(model), np.array([4, 2, 1, 4])
    best = {name: value[0] for name, value in family.closed_form_ml(family.value[None]).items()}
    np.testing.assert_allclose(best["composition"], residues / 11)
    assert best["opens"] == pytest.approx(1 / 15)
    # The evidence is the likelihood times the prior over the posterior, at any point.
    point = {"composition": np.array([0.1, 0.2, 0.3, 0.4]), "opens": 0.3}
    prior, posterior = (
        stats.dirichlet.logpdf(point["composition"], 1 + n * residues)
        + stats.beta.logpdf(0.3, 1 + n, 19 + 14 * n)
        for n in (0, 1)
    )
    assert family.conjugate().log_evidence == pytest.approx(
        lb.log_likelihood(model, **point) + prior - posterior
    )
    unaligned = shared_by_all_positions(["ACT", "ACT", "AGGT", "AT"], aligned=False)
    step = likelihoods(unaligned)[0].em_step()
    before, after = step(point)
    assert before == pytest.approx(lb.log_likelihood(unaligned, **point))
    assert step(after)[0] > before


def test_a_uniform_prior_has_the_closed_form_of_a_flat_beta():
    uniform, beta = (
        likelihoods(lb.profile_hmm(SITES, insert_open=prior))[0].conjugate().log_evidence
        for prior in (pm.Uniform.dist(0, 1), pm.Beta.dist(1, 1))
    )
    assert uniform == pytest.approx(beta, abs=1e-12)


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
        lb.profile_hmm(SITES, insert_open=pm.Beta.dist(1, pm.Gamma("rarity", 9, 1)), name="family")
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


def test_baum_welch_steps_raise_the_likelihood():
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
