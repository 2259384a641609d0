"""How a factory's model prints."""

import cloudpickle
import pymc as pm
import pytest

import likebayes_pm as lb


def lines(model):
    return [line.strip() for line in model.str_repr().splitlines()]


def test_a_model_prints_its_fixed_values_its_priors_and_its_likelihood():
    model = lb.phylogeny({"a": "AAC", "b": "AGC", "c": "AGT"}, "(a,b,c);", "HKY85", branch_length=0.1)
    assert lines(model) == [
        "branch_length = 0.1  [branch: 3]",
        "kappa ~ UniformOdds(median=1)",
        "frequencies ~ Dirichlet(a=1)  [character: 4]",
        "tree_length = f(branch_length)",
        "alignment ~ Phylogenetic(branch_length, kappa, frequencies), observed  [site: 3, taxon: 3]",
    ]


def test_what_is_added_after_the_factory_is_printed_too():
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 3)
        lb.normal([1.0, 2.0], mean=mean, sd=1)
        pm.Poisson("count", pm.math.exp(mean), observed=4)
        pm.Potential("penalty", -(mean**2))
    assert lines(model)[-2:] == ["count ~ Poisson(f(mean)), observed", "penalty ~ Potential(mean)"]
    assert lines(cloudpickle.loads(cloudpickle.dumps(model))) == lines(model)
    assert r"\operatorname{Normal}" in model.str_repr(formatting="latex")


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: lb.poisson([1, 2]), "Poisson"),
        (lambda: lb.poisson({1: 5, 2: 3}), "PoissonTable"),
        (lambda: lb.negative_binomial([1, 2]), "NegativeBinomial"),
        (lambda: lb.poisson_mixture([1, 2]), "PoissonMixture"),
        (lambda: lb.binomial(1, 2), "Binomial"),
        (lambda: lb.beta_binomial([1, 2], 3), "BetaBinomial"),
        (lambda: lb.multinomial([1, 2, 3]), "Multinomial"),
    ],
)
def test_a_likelihood_has_its_usual_name_in_the_text_and_in_the_graph(build, name):
    model = build()
    assert f" ~ {name}(" in lines(model)[-1]
    assert f"~ {name}]" in pm.model_to_mermaid(model)
