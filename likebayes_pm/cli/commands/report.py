"""The command that writes a report from saved results."""

from pathlib import Path


def command(results: Path, out: Path, /, *, title: str | None = None, overwrite: bool = False) -> None:
    """Write the report of saved results as HTML, Markdown or CSV.

    Parameters
    ----------
    results
        The folder that likebayes run wrote, or a saved comparison or analysis.
    out
        The file to write: .html, .md or .csv.
    title
        The report's heading.
    overwrite
        Replace an existing file.
    """
    from likebayes_pm.results.report.writing import write_report
    from likebayes_pm.results.storage.files import load

    saved = load(results / "results.nc" if results.is_dir() else results)
    print(f"Wrote {write_report(saved, out, overwrite, title=title)}.")
