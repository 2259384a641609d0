"""The report's figures, each as an image that the page carries within itself."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import matplotlib as mpl
from matplotlib.collections import Collection
from matplotlib.figure import Figure

from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import Figures
from likebayes_pm.inference.compare.analysis import Analysis
from likebayes_pm.results.plots.comparison import plot_comparison, plot_predictive_check
from likebayes_pm.results.plots.posterior import plot_chains, plot_estimates, plot_prior_posterior
from likebayes_pm.results.plots.profile import plot_likelihood_profiles
from likebayes_pm.results.plots.selection import live_model
from likebayes_pm.results.report.content import NEEDS_MODEL, ModelSection, Report, attempt

MAX_MODELS = 6
_MAX_VARIABLES = 4
_MAX_PROFILED = 150  # parameters in the model; each point of a curve is a fit of all the others
_MAX_SVG_BYTES = 500_000
_MAX_SVG_VERTICES = _MAX_SVG_BYTES // 20  # more, as in a long logo, are not worth trying
_PIXELS = 100  # to the inch
# Text stays text, which is quicker, smaller, and drawn by the browser in any script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "likebayes", "text.usetex": False, "savefig.bbox": None}


@dataclass(frozen=True)
class Image:
    """A figure; or, without a ``source``, a sentence in place of one."""

    caption: str
    source: str = ""
    width: int = 0
    height: int = 0


@dataclass
class ModelImages:
    estimates: list[Image] = field(default_factory=list)
    densities: list[Image] = field(default_factory=list)
    chains: list[Image] = field(default_factory=list)
    checks: list[Image] = field(default_factory=list)
    family: list[Image] = field(default_factory=list)
    leading: list[Image] = field(default_factory=list)
    """What opens the report, such as the tree of the best model."""


def embedded(figure: Figure, caption: str) -> Image:
    """As an ``img``, an SVG can run no script and its ids cannot clash with another's."""
    kind, buffer = "svg+xml", io.BytesIO()
    vertices = sum(len(path) for shapes in figure.findobj(Collection) for path in shapes.get_paths())
    if vertices <= _MAX_SVG_VERTICES:
        figure.savefig(
            buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    if not 0 < buffer.tell() <= _MAX_SVG_BYTES:
        kind, buffer = "png", io.BytesIO()
        figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    width, height = (round(_PIXELS * inches) for inches in figure.get_size_inches())
    return Image(
        caption, f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}", width, height
    )


def _image(what: str, caption: str, plot: Callable[[], Figure]) -> Image:
    image, reason = attempt(what, lambda: embedded(plot(), caption))
    return image or Image(reason)


def _density_images(analysis: Analysis, panels: int) -> list[Image]:
    caption = (
        "Posterior densities. The lower and flatter a prior lies beneath one, the more the data have said."
    )
    if live_model(analysis) is None:
        caption = f"Posterior densities. Drawing the priors needs {NEEDS_MODEL}."
    images = [_image("posterior plot", caption, lambda: plot_prior_posterior(analysis, most=2 * panels))]
    if analysis.fit is not None and analysis.fit.n_parameters <= _MAX_PROFILED:
        caption = "Profile log-likelihoods: the best fit at each value. No prior enters them."
        images.append(_image("profiles", caption, lambda: plot_likelihood_profiles(analysis, most=panels)))
    elif analysis.fit is not None:
        images.append(Image("Profiles take long with so many parameters. Use plot_likelihood_profiles."))
    return images


def _family_images(analysis: Analysis) -> list[Image]:
    if (model := live_model(analysis)) is None:
        return []
    images, reason = attempt(
        "figure",
        lambda: [
            embedded(figure, f"{caption.rstrip('.')}.")
            for likelihood in likelihoods(model, Figures)
            for caption, figure in likelihood.figures(analysis.posterior).items()
        ],
    )
    return [Image(reason)] if images is None else images


def _leads_report(analysis: Analysis) -> bool:
    model = live_model(analysis)
    return model is not None and any(
        likelihood.leads_report for likelihood in likelihoods(model, Figures)[:1]
    )


def _model_images(part: ModelSection, panels: int) -> ModelImages:
    """``panels`` is the number of panels in a row."""
    analysis, images = part.analysis, ModelImages(family=_family_images(part.analysis))
    if (check := part.check) is not None:
        caption = "Each statistic among its simulated values, on a scale of its own."
        images.checks = [_image("plot", caption, lambda: plot_predictive_check(check))]
    if analysis.posterior is not None:
        images.densities = _density_images(analysis, panels)
        images.estimates = [
            _image("plot", f"Estimates of each {name}.", partial(plot_estimates, analysis, name))
            for name in list(part.long_variables)[:_MAX_VARIABLES]
        ]
        if analysis.posterior.attrs.get("method") != "exact":
            caption = (
                "The parameters that mixed most slowly. The traces should overlap, and the ranks be level."
            )
            images.chains = [_image("trace plot", caption, lambda: plot_chains(analysis, most=panels))]
    return images


def draw(report: Report) -> tuple[list[Image], dict[str, ModelImages]]:
    """The figure of the whole comparison, and those of each model."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        caption = "How far each model falls behind the best. Lines reach two standard errors each way."
        overview = []
        if len(report.models) > 1 and not report.comparison.skipped:
            overview.append(_image("plot", caption, lambda: plot_comparison(report.comparison)))
        if len(report.models) > MAX_MODELS:
            overview.append(Image(f"The figures below are of the {MAX_MODELS} most probable models."))
        images = {part.name: ModelImages() for part in report.models}
        for rank, part in enumerate(report.models[:MAX_MODELS]):
            images[part.name] = _model_images(part, panels=4 if rank == 0 else 2)
        first = report.models[0]
        family = images[first.name].family
        if family and family[0].source and _leads_report(first.analysis):
            image = family.pop(0)
            caption = f"{first.name}. {image.caption}" if len(report.models) > 1 else image.caption
            images[first.name].leading = [replace(image, caption=caption)]
        return overview, images
