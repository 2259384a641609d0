"""The .mod files of PHAST, which hold a tree and a rate matrix."""

import re
from typing import Any

import numpy as np

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.io.newick import as_tree
from likebayes_pm.io.text import FilePath, read_text


def read_tree_model(path: FilePath) -> dict[str, Any]:
    """Read a nucleotide model written by phyloFit, as arguments that fix it in `phylogeny` or `phylo_hmm`."""
    _, *pieces = re.split(r"^[ \t]*([A-Z_]+):", read_text(path, 2**24), flags=re.MULTILINE)
    fields = {key: value.strip() for key, value in zip(pieces[::2], pieces[1::2], strict=True)}
    for key in ("BACKGROUND", "RATE_MAT", "TREE"):
        if key not in fields:
            raise InputError(f"{path} has no line that starts with '{key}:'. Give a .mod file from phyloFit.")
    matrix = as_numbers(fields["RATE_MAT"].split(), f"RATE_MAT of {path}")
    if (
        fields.get("ALPHABET", "A C G T").split() != list("ACGT")
        or matrix.size != 16
        or "ALT_MODEL" in fields
    ):
        raise InputError(f"{path} is not one model of single bases A, C, G and T. Fit REV or HKY85 instead.")
    if not fields["TREE"].startswith("("):
        raise InputError(f"The TREE of {path} is {fields['TREE'][:40]!r}. Give Newick text there.")
    model = {
        "tree": as_tree(fields["TREE"]),
        "branch_length": "tree",
        "rate_matrix": np.reshape(matrix, (4, 4)),
        "frequencies": as_numbers(fields["BACKGROUND"].split(), f"BACKGROUND of {path}"),
    }
    if fields.get("NRATECATS", "1") != "1":
        if "ALPHA" not in fields:
            raise InputError(f"{path} has rate categories that are not gamma. Fit it with -k and no -K.")
        shape = float(as_numbers(fields["ALPHA"], f"ALPHA of {path}"))
        model |= {"substitution": f"+G{fields['NRATECATS']}", "gamma_shape": shape}
    return model
