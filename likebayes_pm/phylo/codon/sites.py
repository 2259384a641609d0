"""Which codons are under positive selection."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.options import route
from likebayes_pm.phylo.codon.likelihood import codon_likelihood


@route
def site_omegas(
    model: pm.Model, result: Any = None, *, draws: int = 400, name: str | None = None
) -> pd.DataFrame:
    r"""Each codon's omega given its column, and the probability that it exceeds 1.

    .. math:: E[\omega_s] = \sum_m \omega_m P(m \mid s), \qquad P(\omega_s > 1) = \sum_{\omega_m > 1} P(m \mid s)

    Under a fit this is codeml's naive empirical Bayes. For a posterior it is averaged over all the parameters,
    which codeml's Bayes empirical Bayes approximates. If the model has a foreground, omega is the one there.

    Parameters
    ----------
    model
        From `codon_phylogeny`.
    result
        A fit, a posterior or an analysis. It may be left out if every parameter is fixed.
    draws
        How many of a posterior's draws to average over.
    name
        Picks one of several alignments.

    Returns
    -------
    pandas.DataFrame
        By ``codon``, counted from 1 along the alignment: ``omega`` (the mean), ``omega_sd`` and ``p_positive``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> genes = {"a": "ATGAAACCC", "b": "ATGGAACCA", "c": "ATGAGACCG"}
    >>> values = {"kappa": 2, "p0": 0.6, "p1": 0.2, "omega0": 0.1, "omega2": 5, "branch_length": 0.3}
    >>> model = lb.codon_phylogeny(genes, "(a,b,c);", "M2a", **values)
    >>> int(lb.site_omegas(model)["p_positive"].idxmax())
    2
    """
    found, draws = codon_likelihood(model, name), whole_number(draws, "draws")
    if found.groups.max() > 1:
        raise ModelError(
            "Under free_ratio, omega differs between branches and not between codons. See its estimates."
        )
    omegas = found.at(result, [found.parameters.omegas], draws)[0][:, None, :, -1]
    shares = found.class_probabilities(result, draws)

    def mean(values: np.ndarray) -> np.ndarray:
        return (shares * values).sum(axis=2).mean(axis=0)

    omega = mean(omegas)
    columns = {
        "omega": omega,
        "omega_sd": np.sqrt(mean((omegas - omega[:, None]) ** 2)),
        "p_positive": mean(omegas > 1),
    }
    return pd.DataFrame(columns, pd.Index(found.site_labels(), name="codon"))
