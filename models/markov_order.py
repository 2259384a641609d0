"""How much does a sequence remember? Markov chains of each order, with exact evidence."""

from pathlib import Path

import pymc as pm

import likebayes_pm as lb


def build(
    sequences: Path | None = None, max_order: int = 3, column: str | None = None, by: tuple[str, ...] = ()
) -> dict[str, pm.Model]:
    """Chains of order 0 to ``max_order``.

    Parameters
    ----------
    sequences
        A FASTA file, or a table with one symbol a row. The default is the daily rain on Alofi island.
    max_order
        The longest memory to try.
    column
        The table's column of symbols, if it has several.
    by
        The columns that say which sequence each row belongs to. One named subject or replicate needs no mention.
    """
    data = sequences or lb.example_data("alofi_rain.csv")
    return {
        f"order {order}": lb.markov_chain(data, order, column=column, by=by or None)
        for order in range(max_order + 1)
    }
