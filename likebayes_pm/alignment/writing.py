"""Output files: alignments with their confidences, and the commands' figures."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import FilePath, atomic_output, check_output, format_suffix, text_output


def confidence_marks(confidence: NDArray) -> str:
    """HMMER's marks: the probability in tenths, '*' from 0.95, and '.' for NaN."""
    tenths = np.floor(10 * np.nan_to_num(confidence, nan=1.1) + 0.5).astype(int)
    return np.frombuffer(b"0123456789*.", np.uint8)[tenths].tobytes().decode()


def write_rows(
    rows: Iterable[tuple[str, str]],
    confidence: Iterable[NDArray],
    path: FilePath,
    overwrite: bool,
    match_columns: NDArray | None = None,
) -> None:
    """Write Stockholm if the suffix says so, else FASTA, compressed by the name. Spaces in a name become '_'."""
    named = [("_".join(name.split()), row) for name, row in rows]
    with text_output(path, overwrite) as file:
        if format_suffix(path) not in (".sto", ".stk", ".stockholm"):
            file.writelines(f">{name}\n{row}\n" for name, row in named)
            return
        lines = []
        for (name, row), probabilities in zip(named, confidence, strict=True):
            name = f"_{name}" if name.startswith(("#", "//")) else name  # it would read as markup
            lines += [(name, row), (f"#=GR {name} PP", confidence_marks(probabilities))]
        if match_columns is not None:
            lines.append(("#=GC RF", "".join(np.where(match_columns, "x", "."))))
        width = max(len(label) for label, _ in lines)
        file.write("# STOCKHOLM 1.0\n\n")
        file.writelines(f"{label:{width}} {text}\n" for label, text in lines)
        file.write("//\n")


def check_outputs(out: Path | None, figure: Path | None, overwrite: bool, other: Path | None = None) -> None:
    """Refuse, before a command starts its work, the files that it could not write."""
    paths = [check_output(path, overwrite).resolve() for path in (out, figure, other) if path is not None]
    if len(set(paths)) < len(paths):
        raise InputError(f"Two outputs would both be written to {out}. Give each its own name.")
    if figure is not None and figure.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"Cannot draw to {figure}. Give a name that ends in .png, .pdf or .svg.")


def write_figure(figure: Any, path: FilePath, overwrite: bool) -> None:
    with atomic_output(path, overwrite) as temporary:
        figure.savefig(temporary, dpi=150)
