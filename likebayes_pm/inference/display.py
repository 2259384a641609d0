"""How results print, in a terminal and in a notebook. Only printing rounds."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd


def number(value: Any, digits: int = 4) -> str:
    """``digits`` significant figures, with more decimals wherever rounding would hide what matters."""
    if not isinstance(value, float | np.floating):
        return str(value)
    size = abs(float(value))
    if 100 <= size < 1e9:  # a log-likelihood needs its decimals
        return f"{value:.2f}"
    if 0 < abs(1 - size) < 10.0 ** (1 - digits):  # a probability near 1 needs its distance from 1
        digits = min(2 - int(np.log10(abs(1 - size))) + 1, 15)
    return f"{value:.{digits}g}"


class Table(pd.DataFrame):
    """A DataFrame that holds full precision and prints about four significant figures."""

    @property
    def _constructor(self) -> type:
        return Table

    def _as_text(self) -> pd.DataFrame:
        shown = pd.DataFrame(self).map(number)
        for column in self.columns:
            if str(column).startswith("ess_"):
                shown[column] = [f"{value:.0f}" for value in self[column]]
            elif column == "r_hat":
                shown[column] = [f"{value:.3f}" for value in self[column]]
        return shown

    def __repr__(self) -> str:
        return self._as_text().to_string(max_rows=pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str:
        return self._as_text().to_html(max_rows=pd.get_option("display.max_rows"), border=0)


class Displayed:
    """Prints as some lines of text above an optional table."""

    def _display(self) -> tuple[list[str], Table | None]:
        raise NotImplementedError

    def __repr__(self) -> str:
        lines, table = self._display()
        return "\n".join(lines if table is None or table.empty else [*lines, "", repr(table)])

    def _repr_html_(self) -> str:
        lines, table = self._display()
        heading = f"<strong>{escape(lines[0])}</strong>"
        text = "<br>".join([heading, *map(escape, lines[1:])])
        rows = "" if table is None or table.empty else table._repr_html_()
        return f"<div><p>{text}</p>{rows}</div>"
