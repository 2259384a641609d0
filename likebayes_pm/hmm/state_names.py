"""Whether the names that a user gives to hidden states can be tied to the states that a fit finds."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from string import ascii_lowercase
from typing import Any

from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.ordering import SortedRV
from likebayes_pm.core.factory.parameters import Parameter, is_prior
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.emissions.priors import treats_states_alike

_SIZES = dict.fromkeys(["low", "small", "short", "slow", "quiet"], 0)
_SIZES |= dict.fromkeys(["medium", "mid", "middle"], 1)
_SIZES |= dict.fromkeys(["high", "large", "long", "fast", "active"], 2)


def check_state_names(
    names: Sequence[Any],
    ordered: bool,
    emission: Emission,
    given: Mapping[str, Parameter],
    variables: Mapping[str, Variable],
    symmetric_chain: bool,
) -> None:
    """Refuse names such as "loss" and "gain" if the model treats all the states alike.

    They would otherwise fall on the states in order of size, or at random.
    """
    key = next((name for name, v in variables.items() if isinstance(v.owner_op, SortedRV)), None)
    if len(names) == 1 or (key is not None and (ordered or _are_increasing(names))):
        return
    if ordered:
        raise InputError(
            "ordered=True needs a built-in emission of numbers for the only variable or the first column, "
            "and priors that treat the states alike. Leave it out, and tell the states apart by their "
            "priors or values."
        )
    alike = symmetric_chain and all(
        (name == "correlation" and is_prior(given.get(name)))
        or treats_states_alike(name, given.get(name), support, emission.dims(name))
        for name, support in emission.supports.items()
    )
    if alike and not _are_numbering(names):
        first = next(iter(emission.supports))
        by_size = f"List them in increasing order of {key} and add ordered=True; or give" if key else "Give"
        raise InputError(
            f"states names {listing(names)}, but nothing in the model says which state is which. {by_size} "
            f"each its own value or prior, as in {key or first}={{{names[0]!r}: ..., {names[1]!r}: ...}}; or "
            f"ask for states={len(names)} and name them after the fit."
        )


def _are_numbering(names: Sequence[Any]) -> bool:
    """Whether they are A, B, C, or differ only in a number that rises, as S1, S2 and S3 do."""
    texts = [str(name).casefold() for name in names]
    if texts == list(ascii_lowercase[: len(texts)]):
        return True
    parts = [re.fullmatch(r"(\D*?)(-?\d+\.?\d*)(\D*)", text) for text in texts]
    return all(
        a and b and a.group(1, 3) == b.group(1, 3) and float(a[2]) < float(b[2]) for a, b in pairwise(parts)
    )


def _are_increasing(names: Sequence[Any]) -> bool:
    """Whether the names themselves say that they are in increasing order, as "low" and "high" do."""
    sizes = [_SIZES.get(str(name).casefold(), -1) for name in names]
    return sizes[0] >= 0 and all(a < b for a, b in pairwise(sizes))
