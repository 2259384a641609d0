"""Users' pairs of sequences."""

from collections.abc import Iterable
from typing import Any

from likebayes_pm.alignment.residues import as_sequences, is_path, iter_sequences, iter_spellings, ungapped
from likebayes_pm.core.errors import InputError

type Two = tuple[str, str]


def two_sequences(x: Any, y: Any = None) -> tuple[Two, Two]:
    """The names and residues of two sequences, given apart or together."""
    found = []
    for label, source, wanted in [("x", x, 2)] if y is None else [("x", x, 1), ("y", y, 1)]:
        records = list(iter_spellings(source))
        if len(records) != wanted:
            raise InputError(
                f"{source if is_path(source) else label} holds {len(records)} sequence(s), not {wanted}. "
                "Give x and y with one sequence each, or x alone with both."
            )
        found += records
    found = list(ungapped(iter(found)))
    names = [
        label if name in ("sequence1", "sequence2") else name
        for label, (name, _) in zip("xy", found, strict=True)
    ]
    for name, (_, sequence) in zip(names, found, strict=True):
        if not sequence:
            raise InputError(f"Sequence {name!r} has no residues. Give at least one.")
    return (names[0], names[1] + "_2" * (names[0] == names[1])), (found[0][1], found[1][1])


def as_pairs(pairs: Any, y: Any = None) -> dict[str, Two]:
    """Labelled pairs, from pairs of sequences or from sequences taken two at a time. Some may be empty."""
    if y is not None:
        names, sequences = two_sequences(pairs, y)
        return {" and ".join(names): sequences}
    if not is_path(pairs) and not isinstance(pairs, str) and isinstance(pairs, Iterable):
        pairs = pairs if hasattr(pairs, "items") else list(pairs)
        items = list(pairs.items() if hasattr(pairs, "items") else enumerate(pairs, start=1))
        if any(isinstance(pair, tuple | list) for _, pair in items):
            return {str(label): _one_pair(pair, label) for label, pair in items}
    records = list(as_sequences(pairs, allow_empty=True).items())
    if len(records) % 2:
        raise InputError(
            f"There are {len(records)} sequences, which cannot be taken two at a time. "
            "Give an even number, or a list of (x, y) pairs."
        )
    return {f"{a} and {b}": (x, y) for (a, x), (b, y) in zip(records[::2], records[1::2], strict=True)}


def _one_pair(pair: Any, label: Any) -> Two:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"Pair {label!r} is not two sequences. Give each pair as (x, y).")
    (_, x), (_, y) = iter_sequences(pair)
    return x, y
