"""Distributions and inference in Beerenwinkel and Siebourg's chapter; docs/textbook.md has the index."""

import numpy as np
import pymc as pm

import likebayes_pm as lb

GENOTYPES = {"AA": 81, "Aa": 18, "aa": 1}


def probability(model: pm.Model) -> float:
    """The probability, or density, of the data of a model whose parameters are all fixed."""
    return float(np.exp(lb.log_likelihood(model)))


def example_1(p: float = 0.9) -> dict:
    """The genotype of one individual after random mating, and the allele frequency that results."""
    one = [probability(lb.hardy_weinberg(counts, allele_freq=p)) for counts in np.eye(3, dtype=int)]
    return {"genotypes": one, "next_frequency": one[0] + one[1] / 2}


def example_2(trials: int = 10, prob: float = 0.7) -> dict:
    """The binomial's mean and variance, summed over its outcomes."""
    outcomes = np.arange(trials + 1)
    mass = np.array([probability(lb.binomial(k, trials, prob=prob)) for k in outcomes])
    mean = mass @ outcomes
    return {"mean": mean, "variance": mass @ (outcomes - mean) ** 2}


def example_3(rate: float = 5, count: int = 3) -> dict:
    """The Poisson as the limit of binomials with the same mean."""
    binomials = [probability(lb.binomial(count, n, prob=rate / n)) for n in (10, 1000, 100_000)]
    return {"binomials": binomials, "poisson": probability(lb.poisson(count, rate=rate))}


def example_5(intensities: tuple[float, ...] = (7.9, 8.4, 8.1, 7.6, 8.5)) -> dict:
    """Replicates of one probe. The ML variance divides by N, and the sample variance by N - 1."""
    estimates = lb.fit_ml(lb.normal(intensities)).estimates
    n, variance = len(intensities), estimates["sd"].item() ** 2
    return {"mean": estimates["mean"].item(), "sample_variance": variance * n / (n - 1)}


def example_6(probs: tuple[float, ...] = (0.81, 0.18, 0.01)) -> dict:
    """The multinomial probability of the hundred genotypes."""
    return {"probability": probability(lb.multinomial(GENOTYPES, probs=probs))}


def example_7(correlation: float = 0.5) -> dict:
    """The joint density of two profiles of two genes, with means 0 and standard deviations 1 and 2."""
    profiles = np.array([[1.0, 2.0], [-0.5, 1.0]])
    model = lb.multivariate_normal(profiles, mean=[0, 0], sd=[1, 2], correlation=correlation)
    return {"density": probability(model)}


def example_12(replicates: int = 10_000) -> dict:
    """The bootstrap distribution of the frequency of A."""
    resampled = lb.bootstrap(lb.fit_ml(lb.hardy_weinberg(GENOTYPES)), replicates, random_seed=1)
    return {
        "mean": resampled.replicates["allele_freq"].sel(allele="A").mean().item(),
        "interval": resampled.interval("allele_freq").sel(allele="A").values,
    }


def example_14(prior: float = 10) -> dict:
    """With Example 13: a Dirichlet prior and multinomial counts give a Dirichlet posterior."""
    model = lb.multinomial(GENOTYPES, probs=pm.Dirichlet.dist(np.full(3, prior)))
    draws = lb.sample(model, 10_000, random_seed=1, progressbar=False).posterior["probs"]
    return {
        "mean": draws.mean(("chain", "draw")).values,
        "sd": draws.std(("chain", "draw")).values,
        "mode": lb.fit_map(model).estimates["probs"].values,
        "ml": lb.fit_ml(model).estimates["probs"].values,
    }


def exercise_15(colonies: tuple[int, ...] = (3, 7, 4, 6, 5, 2, 9, 4)) -> dict:
    """Colonies on Petri dishes: the ML rate is their mean."""
    fit = lb.fit_ml(lb.poisson(colonies))
    return {
        "rate": fit.estimates["rate"].item(),
        "log_likelihood": fit.log_likelihood,
        "three_at_rate_five": probability(lb.poisson(3, rate=5)),
    }


def example_16() -> dict:
    """Naive Bayes by EM on seven ratings of 118 slides, and each class's responsibility for a slide."""
    model = lb.catalogue("latent_class")["2 classes"]
    fit = lb.fit_ml(model, method="em", random_seed=1)
    return {
        "log_likelihood": fit.log_likelihood,
        "weights": fit.estimates["weights"].values,
        "item_probs": fit.estimates["item_probs"].values,
        "responsibilities": lb.state_probabilities(model, fit).values,
    }


def example_29(rate: float = 2, value: float = 0.7) -> dict:
    """Gamma densities; with shape 1 it is the exponential's."""
    return {
        "shape_3": probability(lb.gamma([value], shape=3, rate=rate)),
        "shape_1": probability(lb.gamma([value], shape=1, rate=rate)),
        "exponential": probability(lb.exponential([value], rate=rate)),
    }


if __name__ == "__main__":
    np.set_printoptions(precision=5, suppress=True, threshold=30)
    for case in [value for name, value in globals().items() if name.startswith(("example_", "exercise_"))]:
        print(f"\n{case.__name__}. {case.__doc__}")
        for name, figure in case().items():
            print(f"  {name}: {np.asarray(figure)}")
