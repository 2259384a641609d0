"""How many regimes lie behind a series? Hidden Markov models of the yearly counts of major earthquakes."""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb


def build(
    observations: Path | None = None,
    column: str | None = None,
    emission: str = "poisson",
    states: tuple[int, ...] = (1, 2, 3),
    by: str | None = None,
    index: str | None = None,
    trials: str | None = None,
    stationary: bool = True,
) -> dict[str, pm.Model]:
    """One hidden Markov model for each number of states.

    Parameters
    ----------
    observations
        A table with one row a step, or a FASTA file. The default is the earthquakes of 1900 to 2006.
    column
        The column to model, if the table has several.
    emission
        poisson, negative_binomial, binomial, normal, multivariate_normal or categorical.
    states
        The numbers of hidden states to compare.
    by
        A column that says which sequence each row belongs to.
    index
        A column of labels for the steps, such as years.
    trials
        The column of trials, for a binomial emission.
    stationary
        Start each sequence in the chain's stationary distribution, rather than estimate its start.
    """
    if observations is None:
        observations, column, index = lb.example_data("earthquakes.csv"), "count", "year"
    return {
        f"{count} state{'s' * (count > 1)}": lb.hidden_markov(
            observations,
            count,
            emission=emission,
            initial="stationary" if stationary else "free",
            column=column,
            by=by,
            index=index,
            trials=trials,
        )
        for count in states
    }
