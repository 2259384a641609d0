"""Choosing the number of hidden states."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.hmm.model import MAX_STATES, hidden_markov
from likebayes_pm.inference.compare.comparison import Comparison, compare
from likebayes_pm.io.text import is_pipe, regular_file

_SETTINGS = ("draws", "tune", "chains", "cores", "random_seed", "progressbar", "client", "tolerance")

_MAX_COMPARED = 20


@route
def compare_states(observations: Any, states: Iterable[int] | int = 4, **options: Any) -> Comparison:
    """Compare hidden Markov models with different numbers of states by evidence, LOO, AIC and BIC.

    Parameters
    ----------
    observations
        As for `hidden_markov`.
    states
        The numbers of states to try, or the largest of them.
    **options
        ``draws``, ``tune``, ``chains``, ``cores``, ``random_seed``, ``progressbar``, ``client`` and
        ``tolerance`` go to `compare`, and every other option to `hidden_markov`.

    Returns
    -------
    Comparison
        Its models are named "1 state", "2 states" and so on.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> counts = [1, 2, 0, 1, 2, 11, 9, 12, 10, 8] * 3
    >>> lb.compare_states(counts, 2, emission="poisson", random_seed=1, cores=1, progressbar=False).best
    '2 states'
    """
    listed = states
    if not isinstance(listed, Iterable):
        listed = range(1, whole_number(states, "states", maximum=_MAX_COMPARED) + 1)
    counts = [whole_number(count, "A number of states", maximum=MAX_STATES) for count in listed]
    if len(set(counts)) < 2:
        raise InputError(f"states is {states!r}. Give two numbers or more to compare, such as [2, 3].")
    settings = {key: options.pop(key) for key in _SETTINGS if key in options}
    piped = isinstance(observations, str | os.PathLike) and is_pipe(observations)
    with regular_file(observations) if piped else nullcontext(observations) as source:
        models = {"1 state" if k == 1 else f"{k} states": hidden_markov(source, k, **options) for k in counts}
    return compare(models, **settings)
