"""What the commands and catalogue entries on trees make of their options."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked

if TYPE_CHECKING:
    import pymc as pm

_COMMA = re.compile(r",(?![^{}]*})")  # but not within a model's parameters, as in GTR{1,2,1,1,2}


def read_tree_data(alignment: Path, part: str | None) -> Any:
    """The alignment without its blank taxa, which an unknown tree leaves out."""
    from likebayes_pm.io.sequences.alignment_files import read_alignment
    from likebayes_pm.phylo.topology.model import without_blank_taxa

    return without_blank_taxa(read_alignment(alignment, part=part))


def models_to_try(text: str) -> Any:
    """A model, a list from ``A,B``, or a mapping from ``coi=A,B,wg=C``, as `search_tree` takes them."""
    found: dict[str, list[str]] = {}
    partition = ""
    for entry in _COMMA.split(text):
        name, equals, model = (word.strip() for word in entry.rpartition("="))
        partition = name if equals else partition
        if not model or (equals and (not name or name in found or "" in found)):
            raise InputError(
                f"substitution is {text!r}. Give models with commas between, or name each partition once, as in "
                "coi=GTR+G4,wg=HKY85."
            )
        found.setdefault(partition, []).append(model)
    models = {name: own if len(own) > 1 else own[0] for name, own in found.items()}
    return models.get("", models)


@checked
def rival_phylogenies(
    alignment: Any,
    tree: Any = None,
    substitution: Sequence[str] | None = None,
    *,
    usual: Mapping[str, Sequence[str]] | None = None,
    partitions: Any = None,
    outgroup: Sequence[str] | None = None,
) -> dict[str, "pm.Model"]:
    """A `phylogeny` for each substitution model, written as on the command line: for a catalogue file's ``build``.

    Parameters
    ----------
    alignment, tree, partitions
        As in `phylogeny`.
    substitution
        The rivals. One such as ``"dna=GTR+G4,standard=Mkv"`` gives partitions or alphabets their own models.
    usual
        By alphabet, the rivals to take without ``substitution``. Partitioned or mixed data instead gets one
        model, in which each partition has what its file names, or else the default.
    outgroup
        The taxa on which the report and ``likebayes run`` root the trees. It does not change the models.

    Returns
    -------
    dict
        The models by name, ready for `compare`.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> list(lb.rival_phylogenies({"a": "AC", "b": "AG", "c": "TG"}, substitution=["JC69,K80"], outgroup=["c"]))
    ['JC69', 'K80']
    """
    from likebayes_pm.io.sequences.alignment import Alignment
    from likebayes_pm.io.sequences.alignment_files import as_alignment
    from likebayes_pm.phylo.model import phylogeny
    from likebayes_pm.phylo.outgroups import outgroup_taxa
    from likebayes_pm.phylo.partitions import read_if_path
    from likebayes_pm.phylo.topology.model import without_blank_taxa

    sequences = as_alignment(alignment, mixed=True)
    if tree is None:
        sequences = without_blank_taxa(sequences)
    rivals: dict[str, Any] = {}
    for text in [substitution] if isinstance(substitution, str) else substitution or ():
        given = models_to_try(text)
        if not isinstance(given, dict):
            rivals |= {name: name for name in ([given] if isinstance(given, str) else given)}
        elif all(isinstance(model, str) for model in given.values()):
            rivals[text] = given
        else:
            raise InputError(
                f"substitution is {text!r}. Give a partition one model, and put spaces between rivals."
            )
    if not rivals and partitions is None and isinstance(sequences, Alignment):
        rivals = {name: name for name in (usual or {}).get(sequences.alphabet, ())}
        rivals = rivals or {"default": None}
    rooting, subsets = outgroup_taxa(outgroup, sequences.taxa), read_if_path(partitions)
    models = {
        name: phylogeny(sequences, tree, given, partitions=subsets)
        for name, given in (rivals or {"partitioned": None}).items()
    }
    for model in models.values() if rooting else ():
        model.add_coord("outgroup", rooting)  # the model's files and figures are rooted there
    return models
