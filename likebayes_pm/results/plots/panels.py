"""The look that the report's plots share, and grids of small panels.

Margins are fixed and ticks few, because Matplotlib spends most of its time on layout and ticks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

INK, MUTED, BLUE, PALE, ORANGE = "#24303c", "#7b8794", "#1f5fa8", "#c5d8ee", "#c2491d"
CHAINS = ("#1f5fa8", "#e08a1e", "#2e9470", "#a04a9c")
WIDTH, FONT = 9.6, 9.0

_COLUMNS = 4
_LEGEND = 0.35  # inches


def shortened(text: object, max_length: int) -> str:
    """One printable line, cut in the middle, as long labels often differ only at their ends."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2]}…{text[-(max_length - max_length // 2 - 1) :]}"
    )


def add_panel(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Plain axes, placed in inches."""
    across, up = figure.get_size_inches()
    axes = figure.add_axes((left / across, bottom / up, width / across, height / up))
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(labelsize=FONT - 0.5, color=MUTED, labelcolor=INK, length=3)
    for axis, inches in ((axes.xaxis, width), (axes.yaxis, height)):
        axis.set_major_locator(MaxNLocator(int(np.clip(1.6 * inches, 4, 9)), steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.7g}".replace("-", "−")))
    return axes


def single_panel(ax: Axes | None, height: float, box: tuple[float, float, float, float]) -> Axes:
    """The user's ``ax``, or else the one panel of a new figure. ``box`` is its place, as for `add_panel`."""
    return add_panel(Figure(figsize=(WIDTH, height)), *box) if ax is None else ax


def figure_of(axes: Axes) -> Figure:
    return cast(Figure, axes.get_figure(root=True))


def set_title(axes: Axes, text: object, max_length: int = 32) -> None:
    axes.set_title(shortened(text, max_length), fontsize=FONT, color=INK, parse_math=False, y=1.0)


def hide_y(axes: Axes) -> None:
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)


def label_rows(axes: Axes, labels: Sequence[object], max_length: int = 34) -> None:
    """Name rows 0, 1, 2 and so on, from the top."""
    axes.set_yticks(range(len(labels)), [shortened(label, max_length) for label in labels], parse_math=False)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def grid(count: int, across: int = _COLUMNS, gutter: float = 0.3) -> tuple[Figure, list[Axes]]:
    """``count`` panels in rows, under a strip for the legend. ``gutter`` is the room left of each, in inches."""
    across, tall = min(count, across), 1.8
    wide, rows = WIDTH / max(across, 3), ceil(count / across)
    figure = Figure(figsize=(WIDTH, rows * tall + _LEGEND))
    corners = [(i % across * wide + gutter, (rows - 1 - i // across) * tall + 0.3) for i in range(count)]
    return figure, [add_panel(figure, x, y, wide - gutter - 0.15, tall - 0.65) for x, y in corners]


def legend(where: Figure | Axes, keys: dict[str, dict]) -> None:
    """A legend along the top, from each label's line style."""
    handles = [Line2D([], [], label=label, **style) for label, style in keys.items()]
    where.legend(
        handles=handles, loc="upper left", ncols=len(handles), frameon=False, fontsize=FONT, labelcolor=INK
    )


@dataclass(frozen=True)
class Scale:
    """The scale on which to draw a quantity: its own, or logarithmic if its draws have a long tail."""

    logarithmic: bool

    @classmethod
    def of(cls, draws: NDArray) -> "Scale":
        positive = draws.dtype.kind == "f" and draws.min() > 0
        return cls(bool(positive and np.quantile(draws, 0.995) > 25 * np.median(draws)))

    def __call__(self, values: NDArray | float) -> NDArray:
        with np.errstate(all="ignore"):
            return np.log10(values) if self.logarithmic else np.asarray(values, dtype=float)

    def label(self, set_ticks: Callable[..., object], limits: tuple[float, float]) -> None:
        """Mark a logarithmic axis with the values that it stands for."""
        if self.logarithmic:
            powers = np.arange(np.ceil(limits[0]), limits[1], max(1, np.ceil(np.ptp(limits) / 4)))
            set_ticks(powers, [f"{10.0**power:g}" for power in powers])
