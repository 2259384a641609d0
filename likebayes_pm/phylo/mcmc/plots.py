"""The report's figure of a chain that jumps among substitution models."""

import pandas as pd
from matplotlib.figure import Figure

_MAX_MODELS = 10


def plot_models(table: pd.DataFrame) -> Figure:
    """A bar for each of the first rows of `substitution_probabilities`, and one for the rest."""
    best, rest = table[:_MAX_MODELS], table["probability"][_MAX_MODELS:]
    bars = {f"{model} ({name})" if name else str(model): p for model, p, name in best.itertuples()}
    if len(rest):
        bars[f"{len(rest)} more"] = rest.sum()
    figure = Figure(figsize=(8, 0.8 + 0.24 * len(bars)), layout="constrained")
    axes = figure.add_subplot(xlabel="Posterior probability")
    axes.bar_label(axes.barh(list(bars), list(bars.values())), fmt="%.3f", padding=3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure
