"""Showing our figures in a Jupyter notebook.

Plots are made without pyplot, whose global state suits neither threads nor reports. A notebook shows only
pyplot's figures by itself, so ours need `show_once`.
"""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_unshown: list["Figure"] = []


def notebook() -> Any:
    """The IPython shell, if this process is a notebook's kernel, and otherwise None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if getattr(shell, "kernel", None) is not None else None


def show_once(result: Any) -> None:
    """In a notebook, a figure appears where it is displayed, as on a cell's last line, or else at the cell's end.

    Any other ``result`` is left alone.
    """
    figures = sys.modules.get("matplotlib.figure")
    if figures is None or not isinstance(result, figures.Figure) or (shell := notebook()) is None:
        return
    from IPython.core.pylabtools import print_figure

    # IPython prefers the format of `%config InlineBackend` to `_repr_png_`, but always asks for the bundle.
    result._repr_png_ = partial(print_figure, result, "png")
    result._repr_mimebundle_ = partial(_mark_shown, result)
    if result.canvas.manager is None and result not in _unshown:  # pyplot shows its own
        _unshown.append(result)
        shell.events.register("post_execute", _show_the_rest)  # a second registration changes nothing


def _mark_shown(figure: "Figure", **_: Any) -> dict:
    if figure in _unshown:
        _unshown.remove(figure)
    elif figure.canvas.manager is not None:  # it was drawn on the user's ``ax=``
        from matplotlib import pyplot

        if pyplot.get_backend().endswith("inline"):
            pyplot.close(figure)  # which would show it again at the end of the cell
    return {}


def _show_the_rest() -> None:
    from IPython.display import display

    while _unshown:
        display(_unshown.pop(0))
