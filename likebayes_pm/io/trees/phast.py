"""The .mod files of PHAST, which hold a tree and a rate matrix."""

import re
from typing import Any

import numpy as np

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.io.text import FilePath, read_text
from likebayes_pm.io.trees.newick import as_tree

_REQUIRED_TAGS = ("BACKGROUND", "RATE_MAT", "TREE")
_TAGS = (*_REQUIRED_TAGS, "ALPHABET", "ORDER", "SUBST_MOD", "NRATECATS", "ALPHA", "TRAINING_LNL")
_OTHER_MODELS = {
    "ALT_SUBST_MOD": "another model on some branches. Fit it without --alt-model",
    "RATE_CONSTS": "rate categories that are not gamma. Fit it with -k and no -K",
    "RATE_WEIGHTS": "rate categories that are not gamma. Fit it with -k and no -K",
    "SELECTION_PAR": "selection. Fit it without --selection",
}


def read_tree_model(path: FilePath) -> dict[str, Any]:
    """Read a nucleotide model written by phyloFit, as arguments that fix it in `phylogeny` or `phylo_hmm`."""
    _, *pieces = re.split(r"^[ \t]*([A-Z_]+):", read_text(path, 2**24), flags=re.MULTILINE)
    fields = {key: value.strip() for key, value in zip(pieces[::2], pieces[1::2], strict=True)}
    for key in fields:
        if key not in _TAGS:
            reason = _OTHER_MODELS.get(key, "something that is not supported. Fit a plain REV or HKY85")
            raise InputError(f"{path} has a line {key}, which asks for {reason}.")
    if 2 * len(fields) < len(pieces):
        raise InputError(f"{path} repeats a line such as 'TREE:'. Put each model in a file of its own.")
    for key in _REQUIRED_TAGS:
        if key not in fields:
            raise InputError(f"{path} has no line that starts with '{key}:'. Give a .mod file from phyloFit.")
    matrix = as_numbers(fields["RATE_MAT"].split(), f"RATE_MAT of {path}")
    frequencies = as_numbers(fields["BACKGROUND"].split(), f"BACKGROUND of {path}")
    if (
        fields.get("ALPHABET", "A C G T").split() != list("ACGT")
        or fields.get("ORDER", "0") != "0"
        or (matrix.size, frequencies.size) != (16, 4)
    ):
        raise InputError(f"{path} is not one model of single bases A, C, G and T. Fit REV or HKY85 instead.")
    if not fields["TREE"].startswith("("):
        raise InputError(f"The TREE of {path} is {fields['TREE'][:40]!r}. Give Newick text there.")
    if fields.get("SUBST_MOD", "").upper() in ("JC69", "F81"):
        # PHAST has formulas for these two, with one substitution per unit length, and never uses RATE_MAT.
        target = frequencies if fields["SUBST_MOD"].upper() == "F81" else np.full(4, 0.25)
        if not 0 < target @ target < 1:
            raise InputError(f"The BACKGROUND of {path} is {target}. Give four shares that sum to 1.")
        matrix = (target - np.eye(4)) / (1 - target @ target)
    model = {
        "tree": as_tree(fields["TREE"]),
        "branch_length": "tree",
        "rate_matrix": np.reshape(matrix, (4, 4)),
        "frequencies": frequencies,
    }
    if fields.get("NRATECATS", "1") != "1":
        if "ALPHA" not in fields:
            raise InputError(f"{path} has NRATECATS but no ALPHA. Add the shape of its gamma rates.")
        shape = float(as_numbers(fields["ALPHA"], f"ALPHA of {path}"))
        model |= {"substitution": f"+G{fields['NRATECATS']}", "gamma_shape": shape}
    return model
