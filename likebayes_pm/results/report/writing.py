"""Writing the report of a comparison, as one HTML page, as Markdown or as CSV."""

import re
from functools import cache
from pathlib import Path

import jinja2

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import route
from likebayes_pm.inference.compare.analysis import Analysis
from likebayes_pm.inference.compare.comparison import Comparison, compare
from likebayes_pm.io.tables.writing import table_text
from likebayes_pm.io.text import FilePath, check_output, format_suffix, text_output
from likebayes_pm.results.report import content
from likebayes_pm.results.report.content import Report
from likebayes_pm.results.report.tables import Flagged

_FORMATS = {".html": "html", ".htm": "html", ".md": "md", ".markdown": "md", ".csv": "csv"}
_MARKUP = re.compile(
    r"""[\\`*|~$#{]             # emphasis, code, cells, mathematics, headings and attributes
    | (?<![^\W_])_ | _(?![^\W_])  # but an underscore within a word is plain
    | \](?=[(\[:]) | (?<=\[)[\[^] # links and footnotes; a lone pair of brackets is plain
    | ^[-+](?![\d.])              # lists and rules, though not the sign of a number
    """,
    re.VERBOSE,
)


@route
def write_report(
    comparison: Comparison | Analysis,
    path: FilePath,
    overwrite: bool = False,
    *,
    title: str | None = None,
    command: str | None = None,
) -> Path:
    """Write the report of a comparison, or of one analysis, in the format that the suffix of ``path`` names.

    Parameters
    ----------
    comparison
        Without its models, as after `load`, the report leaves out what has to be simulated from them.
    path
        ``.html`` is one page that works offline. ``.md`` has its text and tables. ``.csv`` has a row for each
        model and then for each parameter, in full precision.
    overwrite
        Whether an existing file may be replaced.
    title, command
        A heading, and a command that repeats the analysis, to quote in the methods.

    Returns
    -------
    pathlib.Path
        The file written.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> models = {"fair": lb.binomial([7, 9, 6], 10, prob=0.5), "biased": lb.binomial([7, 9, 6], 10)}
    >>> lb.write_report(lb.compare(models, random_seed=1), "coin.md").name
    'coin.md'
    """
    path = check_output(path, overwrite)
    if (form := _FORMATS.get(format_suffix(path))) is None:
        raise InputError(f"Cannot tell the format of {path}. End its name in .html, .md or .csv.")
    if isinstance(comparison, Analysis):
        comparison = compare({"The model": comparison})
    if not isinstance(comparison, Comparison):
        raise InputError(
            f"Cannot report on a {type(comparison).__name__}. Give the result of compare or analyse."
        )
    write_rendered(Report(comparison, title, command), form, path, overwrite)
    return path


def write_rendered(report: Report, form: str, path: Path, overwrite: bool = True) -> None:
    text = _render(report, form).encode(errors="replace").decode()  # a name from the shell may not be Unicode
    with text_output(path, overwrite) as file:
        file.write(text)


def _render(report: Report, form: str) -> str:
    if form == "csv":
        return table_text(report.frame())
    values = {"report": report, "words": content}
    if form == "html":
        from likebayes_pm.results.report.figures import draw

        values["overview"], values["drawn"] = draw(report)
    return _templates().get_template(f"report.{form}.jinja").render(values).strip() + "\n"


def markdown_text(text: str) -> str:
    """Escape whatever Markdown would read as more than text."""
    text = _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
    text = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["md"] = markdown_text
    environment.tests["flagged"] = lambda cell: isinstance(cell, Flagged)
    return environment
