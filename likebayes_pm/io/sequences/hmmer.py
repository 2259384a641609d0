"""HMMER3 profile files, through pyhmmer."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError, require
from likebayes_pm.io.text import FilePath, open_text, text_output

MAX_MODEL_SIZE = 2**25

_ATTRIBUTES = ("accession", "description", "nseq", "nseq_effective")
_CUTOFFS = ("gathering", "trusted", "noise")
_SCORES = ("ungapped", "viterbi", "forward")  # HMMER keeps a location and a slope for each, in this order
_CALIBRATED = 1 << 7  # HMMER's flag p7H_STATS, which pyhmmer's setters leave unset


class HmmerModel(NamedTuple):
    """What scoring needs of one model. HMMER's searches ignore insert emissions, so they are left out."""

    name: str
    alphabet: str
    emission: NDArray
    """(position, residue), with residues in alphabetical order."""
    moves: NDArray
    """(node, 7)."""
    calibration: dict[str, float] | None
    annotation: dict[str, Any]


def import_pyhmmer() -> Any:
    return require("pyhmmer", extra="hmmer", purpose="Reading or writing a HMMER3 file")


def iter_hmmer(path: FilePath) -> Iterator[HmmerModel]:
    """Yield the models of a HMMER3 text file, which may be compressed."""
    pyhmmer, count = import_pyhmmer(), 0
    for count, text in enumerate(_records(path), start=1):
        size = re.search(rb"^LENG\s+(\d{1,18})$", text, re.MULTILINE)
        if not size or not 0 < 3 * int(size[1]) < text.count(b"\n"):  # HMMER allocates whatever LENG asks for
            raise InputError(f"Model {count} of {path} has no LENG line that fits its rows. Copy it again.")
        header = re.split(rb"\nHMM\s", text, maxsplit=1)[0]
        if not re.search(rb"^ALPH[ \t]+\S", header, re.MULTILINE):  # without it, pyhmmer crashes the process
            raise InputError(f"Model {count} of {path} has no ALPH line. Copy it again.")
        try:
            with pyhmmer.plan7.HMMFile(io.BytesIO(text)) as file:
                hmm = file.read()
            if hmm is None:
                raise EOFError("it ends too soon")
            hmm.validate(tolerance=1e-3)
        except (ValueError, EOFError, RuntimeError, MemoryError) as error:
            cause = getattr(error, "message", None) or str(error)  # pyhmmer cannot print an InvalidHMM
            raise InputError(
                f"Model {count} of {path} is not a valid HMMER3 profile ({cause}). Build or copy it again."
            ) from None
        yield _plain(hmm, path)
    if not count:
        raise InputError(f"{path} is empty. Give a HMMER3 profile, whose first line starts with 'HMMER3/'.")


def _records(path: FilePath) -> Iterator[bytes]:
    """The text of each model, checked to be whole before HMMER's own parser sees it."""
    record = io.StringIO()
    with open_text(path) as file:
        while line := file.readline(MAX_MODEL_SIZE):
            if not (line := line.replace("\xa0", " ").strip()):
                continue
            if not record.tell() and not line.startswith("HMMER3/"):
                raise InputError(
                    f"{path} has {line[:30]!r} where a HMMER3 profile should start. "
                    "Convert a HMMER2 file with hmmconvert, or an alignment with build_profile."
                )
            record.write(line + "\n")
            if record.tell() > MAX_MODEL_SIZE:
                raise InputError(f"A model of {path} has over {MAX_MODEL_SIZE:,} characters, the limit.")
            if line == "//":
                yield record.getvalue().encode()
                record = io.StringIO()
    if record.tell():
        raise InputError(f"{path} is cut short: its last model does not end with '//'. Copy it again.")


def _plain(hmm: Any, path: FilePath) -> HmmerModel:
    if not (hmm.alphabet.is_amino() or hmm.alphabet.is_nucleotide()):
        raise InputError(f"The model {hmm.name!r} of {path} is not of protein, DNA or RNA. Use one that is.")
    statistics, calibration = hmm.evalue_parameters, None
    if statistics.f_tau is not None:
        locations = np.asarray(statistics.as_vector())[::2].tolist()
        calibration = dict(zip(_SCORES, locations, strict=True), slope=statistics.f_lambda)
        if not (np.isfinite(list(calibration.values())).all() and statistics.f_lambda > 0):
            raise InputError(f"The model {hmm.name!r} of {path} has impossible STATS lines. Build it again.")
    annotation = {key: getattr(hmm, key) for key in _ATTRIBUTES}
    annotation |= {key: getattr(hmm.cutoffs, key) for key in _CUTOFFS}
    return HmmerModel(
        hmm.name,
        "protein" if hmm.alphabet.is_amino() else "DNA",
        np.array(hmm.match_emissions, float)[1:],
        np.array(hmm.transition_probabilities, float),
        calibration,
        {key: value for key, value in annotation.items() if value is not None},
    )


def write_hmmer(models: Iterable[HmmerModel], path: FilePath, *, overwrite: bool = False) -> None:
    """Write models as HMMER3 text. White space in a name, which the format forbids, becomes '_'."""
    with text_output(path, overwrite) as file:
        for model in models:
            _native(model).write(text := io.BytesIO())
            file.write(text.getvalue().decode())


def _native(model: HmmerModel) -> Any:
    pyhmmer = import_pyhmmer()
    alphabet = pyhmmer.easel.Alphabet.amino() if model.alphabet == "protein" else pyhmmer.easel.Alphabet.dna()
    hmm = pyhmmer.plan7.HMM(alphabet, len(model.emission), re.sub(r"\s+", "_", model.name) or "profile")
    np.asarray(hmm.match_emissions)[1:] = model.emission
    np.asarray(hmm.insert_emissions)[:] = pyhmmer.plan7.Background(alphabet).residue_frequencies
    np.asarray(hmm.transition_probabilities)[:] = model.moves
    for key, value in model.annotation.items():
        if key in _ATTRIBUTES[:2]:
            setattr(hmm, key, " ".join(value.split()))
        elif key in _CUTOFFS:
            setattr(hmm.cutoffs, key, tuple(value))
    hmm.set_composition()
    hmm.set_consensus()
    state = hmm.__getstate__()  # the only way to the fields below
    state["nseq"] = model.annotation.get("nseq", state["nseq"])
    state["eff_nseq"] = model.annotation.get("nseq_effective", state["eff_nseq"])
    if model.calibration:
        pairs = [(model.calibration[score], model.calibration["slope"]) for score in _SCORES]
        state["evparam"] = np.array(pairs, np.float32).ravel()
        state["flags"] |= _CALIBRATED
    finished = pyhmmer.plan7.HMM(alphabet, hmm.M, hmm.name)
    finished.__setstate__(state)
    return finished
