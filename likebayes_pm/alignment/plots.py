"""The posterior dot plot and the sequence logo."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.alignment.alphabets import DNA, Alphabet, find_alphabet
from likebayes_pm.alignment.pair.align import PairAlignment
from likebayes_pm.alignment.profile.plan7 import Profile, as_profile, relative_entropy
from likebayes_pm.alignment.profile.pssm import ScoringMatrix
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.options import checked

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PIXELS, _MAX_LETTERS = 400, 60
_LOGO_ROW, _MAX_LOGO_POSITIONS = 50, 300
_THINNEST = 0.002  # of the tallest stack; a thinner letter would not show
_BLUE, _GREEN, _ORANGE = "#0072b2", "#009e73", "#e69f00"
_RED, _PURPLE, _GREY = "#d55e00", "#cc79a7", "#333333"
_BASE_COLOURS = {"A": _GREEN, "C": _BLUE, "G": _ORANGE, "T": _RED}
_CLASSES = {"AVLIMFW": _GREY, "GP": _ORANGE, "STYC": _GREEN, "NQ": _PURPLE, "KRH": _BLUE, "DE": _RED}
_RESIDUE_COLOURS = {residue: colour for residues, colour in _CLASSES.items() for residue in residues}


@checked
def plot_dots(alignment: PairAlignment, *, ax: "Axes | None" = None) -> "Figure":
    """Draw the posterior probability of every residue pair, with the chosen alignment marked.

    For long sequences a pixel covers several residues and shows their largest probability.

    Parameters
    ----------
    alignment
        The result of `align_pair`.
    ax
        The Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_dots(lb.align_pair("ACGTTAGCCATGGC", "ACGTTAGATGGC"))
    """
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    image, (n, m) = alignment.match_probabilities, alignment.match_probabilities.shape
    for axis, size in enumerate((n, m)):
        image = np.maximum.reduceat(image, np.arange(0, size, math.ceil(size / _MAX_PIXELS)), axis=axis)
    axes: Any = ax or Figure(figsize=(7, 6), layout="constrained").subplots()
    extent = (0.5, m + 0.5, n + 0.5, 0.5)
    shown = axes.imshow(
        image, cmap="Blues", norm=PowerNorm(0.5, 0, 1), extent=extent, aspect="auto", interpolation="nearest"
    )
    axes.figure.colorbar(shown, label="Posterior probability of a match", ticks=[0, 0.01, 0.1, 0.25, 0.5, 1])
    present = np.array([list(row) for row in alignment.rows]) != "-"
    x, y = (present.cumsum(axis=1) + np.array(alignment.ranges)[:, :1] - 1)[:, present.all(axis=0)]
    size = float(np.clip(250 / max(n, m), 0.8, 4))  # in points: about two thirds of a cell
    axes.plot(y, x, "o", ms=size, mew=0, color=_ORANGE, label=f"Alignment by {alignment.method}")
    axes.legend(loc="lower left", frameon=False, markerscale=4 / size)
    for side, name, sequence in zip(
        (axes.yaxis, axes.xaxis), alignment.names, alignment.sequences, strict=True
    ):
        side.set_label_text(name[:60], parse_math=False)
        if len(sequence) <= _MAX_LETTERS:
            side.set_ticks(range(1, len(sequence) + 1), list(sequence), fontsize=8, family="monospace")
    return axes.get_figure(root=True)


@checked
def plot_logo(
    profile: Profile | ScoringMatrix | Any,
    *,
    first: int = 1,
    last: int | None = None,
    ax: "Axes | None" = None,
) -> "Figure":
    """Draw a sequence logo.

    A stack's height is its relative entropy to the background, shared among the letters by probability.

    Parameters
    ----------
    profile
        A `Profile`, the path of a HMMER3 file, or the result of `pssm`.
    first, last
        The positions to draw, counted from 1; at most 300.
    ax
        Axes that take all the positions in one row. By default a new figure has 50 in each row.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> figure = lb.plot_logo(lb.pssm(["TATAAT", "TATGAT", "TACAAT", "TATACT", "GATAAT"]))
    """
    profile = profile if isinstance(profile, ScoringMatrix) else as_profile(profile)
    alphabet, size = find_alphabet(profile.alphabet), len(profile.emission)
    whole_number(first, "first", maximum=size)
    last = size if last is None else whole_number(last, "last", minimum=first, maximum=size)
    background = profile.background.to_numpy() if isinstance(profile, ScoringMatrix) else alphabet.background
    return logo_figure(profile.emission.to_numpy()[None, first - 1 : last], alphabet, background, first, ax)


@cache
def _glyph(letter: str) -> Any:
    """The outline of a letter, stretched to fill the unit square. A lone stroke keeps its slim shape."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Affine2D

    path = TextPath((0, 0), letter, size=1, prop=FontProperties(family="DejaVu Sans", weight="bold"))
    box = path.get_extents()
    centred = Affine2D().translate(-(box.x0 + box.x1) / 2, -box.y0)
    return centred.scale(0.92 / max(box.width, 0.5), 1 / box.height).transform_path(path)


def logo_figure(
    draws: NDArray, alphabet: Alphabet, background: NDArray, first: int = 1, ax: "Axes | None" = None
) -> "Figure":
    """The logo of (draw, position, residue) probabilities. Several draws give the heights 95% intervals."""
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure
    from matplotlib.path import Path
    from matplotlib.ticker import MaxNLocator

    total, draws = draws.shape[1], draws[:, :_MAX_LOGO_POSITIONS]
    mean, bits = draws.mean(axis=0), relative_entropy(draws, background)
    heights = mean * bits.mean(axis=0)[:, None]
    colours = _BASE_COLOURS if alphabet is DNA else _RESIDUE_COLOURS
    low, high = np.quantile(bits, [0.025, 0.975], axis=0)
    width = len(mean) if ax else min(len(mean), _LOGO_ROW)
    count = math.ceil(len(mean) / width)
    size = min(10, 1.5 + 0.4 * width), 0.7 + 1.6 * count
    panels: Any = [ax] if ax else Figure(size, layout="constrained").subplots(count, squeeze=False)[:, 0]
    for row, axes in enumerate(panels):
        positions = np.arange(row * width, min((row + 1) * width, len(mean)))
        paths, faces = [], []
        for k in positions:
            order = np.argsort(heights[k])
            for residue, top in zip(order, heights[k, order].cumsum(), strict=True):
                letter, height = alphabet.residues[residue], heights[k, residue]
                if height > _THINNEST * high.max():
                    glyph = _glyph(letter)
                    paths.append(Path(glyph.vertices * (1, height) + (first + k, top - height), glyph.codes))
                    faces.append(colours[letter])
        axes.add_collection(
            PathCollection(paths, facecolors=faces, linewidths=0, transform=axes.transData), autolim=False
        )
        if len(draws) > 1:
            axes.vlines(first + positions, low[positions], high[positions], color="0.55", lw=0.7)
        left = first + row * width - 0.5
        axes.set(xlim=(left, left + width), ylim=(0, max(1.05 * high.max(), 0.1)), ylabel="Bits")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Position" if total == len(mean) else f"Position (the first {len(mean)} of {total})")
    return axes.get_figure(root=True)
