"""What share of tagged animals die each month, when tags also fall off?

A survey finds every living animal that still has its tag. In month t an animal dies with probability d, and
loses its tag with probability l[t], so

    found[t] ~ Binomial(found[t-1], (1 - d) (1 - l[t]))

The three models take l as known, as uncertain, and as zero.

Priors: d ~ Uniform(0, 1). An uncertain l[t] ~ Beta(1 + s l, 1 + s (1 - l)), as after a study of s tags.

In the workshop: its last example, of 1000 tagged animals.
"""

from pathlib import Path

import numpy as np
import pymc as pm

import likebayes_pm as lb


def build(
    counts: Path | None = None,
    released: int = 1000,
    tag_loss: tuple[float, ...] = (0.1, 0.15, 0.2, 0.25),
    tags_studied: int = 200,
) -> dict[str, pm.Model]:
    """Three models of the tags that are found month after month.

    Parameters
    ----------
    counts
        A file with the number found at each survey. By default they are simulated, with a tenth of the
        animals dying each month.
    released
        The number of animals tagged.
    tag_loss
        The probability of losing a tag in each of the first months; the last value goes on.
    tags_studied
        The size of the study behind each of those probabilities, which sets their uncertainty.
    """
    loss = np.array(tag_loss)
    found = counts or simulate(released, loss, death=0.1)
    uncertain = pm.Beta.dist(1 + tags_studied * loss, 1 + tags_studied * (1 - loss))
    return {
        "known tag loss": lb.tag_survival(found, released=released, tag_loss=loss),
        "uncertain tag loss": lb.tag_survival(found, released=released, tag_loss=uncertain),
        "no tag loss": lb.tag_survival(found, released=released),
    }


def simulate(released: int, tag_loss: np.ndarray, death: float, months: int = 20) -> list[int]:
    rng, found = np.random.default_rng(1), [released]
    for month in range(months):
        found.append(rng.binomial(found[-1], (1 - death) * (1 - tag_loss[min(month, len(tag_loss) - 1)])))
    return found[1:]


def in_plain_pymc() -> dict[str, pm.Model]:
    """One of the default models, written without the factories."""
    loss = np.array([0.1, 0.15, 0.2, 0.25])
    found = np.array([1000, *simulate(1000, loss, death=0.1)])
    monthly_loss = np.pad(loss, (0, 16), mode="edge")  # the last value goes on, to month 20
    with pm.Model() as known:
        stay = (1 - pm.Uniform("death")) * (1 - monthly_loss)
        pm.Binomial("found", found[:-1], stay, observed=found[1:])
    return {"known tag loss": known}
