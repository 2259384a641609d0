r"""How many regimes lie behind a series? Hidden Markov models of the yearly counts of major earthquakes.

The hidden state :math:`z_t` follows a Markov chain with transition matrix :math:`a`, which starts from
:math:`\pi`. State :math:`k` emits an observation from :math:`e_k`, by default Poisson with rate :math:`\lambda_k`:

.. math:: p(y) = \sum_z \pi_{z_1} e_{z_1}(y_1) \prod_{t=2}^{T} a_{z_{t-1} z_t} e_{z_t}(y_t)

Priors: each row of :math:`a` is uniform, and :math:`\pi` is its stationary distribution. Each :math:`\lambda_k` is
exponential with the data's mean as its mean, and they are kept in increasing order.

This is the model of the textbook chapter's section 6, equation 79, with counts in place of symbols.
"""

from pathlib import Path
from typing import Literal

import pymc as pm

import likebayes_pm as lb


def build(
    observations: Path | None = None,
    column: str | None = None,
    emission: Literal[
        "poisson", "negative_binomial", "binomial", "normal", "multivariate_normal", "categorical"
    ] = "poisson",
    states: tuple[int, ...] = (1, 2, 3),
    by: tuple[str, ...] = (),
    index: str | None = None,
    trials: str | None = None,
    stationary: bool = True,
    exposure: str | None = None,
) -> dict[str, pm.Model]:
    """One hidden Markov model for each number of states.

    Parameters
    ----------
    observations
        A table with one row a step, or a FASTA file. The default is the earthquakes of 1900 to 2006.
    column
        The column to model, if the table has several.
    emission
        The distribution of the observations in each state.
    states
        The numbers of hidden states to compare.
    by
        The columns that say which sequence each row belongs to. One named subject or chrom needs no mention.
    index
        A column of labels for the steps, such as years.
    trials
        The column of trials, for a binomial emission.
    stationary
        Start each sequence in the chain's stationary distribution, rather than estimate its start.
    exposure
        The column of exposures, for a Poisson or negative binomial emission.
    """
    if observations is None:
        observations, column, index = lb.example_data("earthquakes.csv"), column or "count", index or "year"
    return {
        f"{count} state{'s' * (count > 1)}": lb.hidden_markov(
            observations,
            count,
            emission=emission,
            initial="stationary" if stationary else "free",
            column=column,
            by=by or None,
            index=index,
            trials=trials,
            exposure=exposure,
        )
        for count in states
    }
