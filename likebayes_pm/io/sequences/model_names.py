"""The names that RAxML and IQ-TREE give to data types and substitution models, whether we have them or not."""

import re

DATA_TYPES = {"DNA": "dna", "NT": "dna", "AA": "protein", "PROT": "protein"}
DATA_TYPES |= {"BIN": "standard", "MULTI": "standard", "MORPH": "standard"}

_DNA = r"JC(69)?|F81|K80|K[23]P|K81|HKY(85)?|TN(93)?|TRN|TPM[123]|TIM[123]?|TVM|SYM|GTR|REV|UNREST|STRSYM"
_UNEQUAL_FREQUENCIES = r"F81|HKY(85)?|TN(93)?|TRN|(K81|K3P|TPM[123])UF?|TIM[123]?(UF)?|TVM|GTR|REV"
_LIE_MARKOV = r"(RY|WS|MK)?\d{1,2}\.\d{1,2}[AB]?"
_PROTEIN = (
    r"LG(4[MX])?|WAG|JTT(-?DCMUT)?|DAYHOFF|DCMUT|BLOSUM62|VT|PMB|POISSON|FLU|FLAVI|HIV[BW]|(CP|RT|STMT)REV"
    r"|MT(REV|MAM|ART|ZOA|MET|VER|INV)|N?Q\.\w+|C[1-6]0|EX[23]|EHO|UL[23]|GTR20|NONREV|PROTGTR"
)
_OTHER = r"MKV?|ORDERED|JC2|GTR2|GTRX|MULTI\d+_\w+|(GY|MG)\w{0,3}|ECM\w*|KOSI07|SCHN05|MIX|MFP?|TEST\w*|AUTO"
_MODEL = re.compile(rf"({_DNA})(E|EF|U|UF)?|{_LIE_MARKOV}|{_PROTEIN}|{_OTHER}", re.IGNORECASE)


def with_counted_frequencies(model: str) -> str:
    """An IQ-TREE model with the +F that it implies: unequal base frequencies are counted unless it says how."""
    base, *suffixes = model.upper().replace(" ", "").split("+")
    implied = re.fullmatch(_UNEQUAL_FREQUENCIES, base) and not any(s.startswith("F") for s in suffixes)
    return f"{model}+F" if implied else model


def is_model_name(label: str) -> bool:
    """Whether the label of a subset is a model, as IQ-TREE has it, or just a name, as NEXUS does."""
    base, *suffixes = re.split(r"[+*{]", label)
    known = re.fullmatch(r"[IGRF]\d*|F[OQ]|ASC", suffixes[0]) if suffixes else None
    return bool(_MODEL.fullmatch(base.strip()) or known)
