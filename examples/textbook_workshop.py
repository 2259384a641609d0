"""Two examples from Holder's workshop; the third, the likelihood of a tree, is in jukes_cantor.py."""

import numpy as np

import likebayes_pm as lb


def normal_mean(values: tuple[float, ...] = (168, 181, 159, 174, 171, 165, 177, 173), sd: float = 8) -> dict:
    """With a known standard deviation, the ML mean is the least-squares one."""
    fit = lb.fit_ml(lb.normal(values, sd=sd))
    return {
        "mean": fit.estimates["mean"].item(),
        "log_likelihood": fit.log_likelihood,
        "interval": fit.interval("mean").values,
    }


def tagged_animals() -> dict:
    """The monthly death rate of 1000 animals that also lose their tags, simulated with a rate of 0.1."""
    model = lb.catalogue("tag_survival")["known tag loss"]
    fit = lb.fit_ml(model)
    return {
        "death": fit.estimates["death"].item(),
        "interval": fit.interval("death").values,
        "log_likelihood": fit.log_likelihood,
    }


if __name__ == "__main__":
    for case in (normal_mean, tagged_animals):
        print(f"\n{case.__name__}. {case.__doc__}")
        for name, figure in case().items():
            print(f"  {name}: {np.round(figure, 5)}")
