"""Scores recorded from HMMER 3.3.2.

data/globin_start.hmm is ``hmmbuild --amino`` on the first 50 columns of the example globins4.sto. The figures are
those of ``hmmsearch --max --tblout`` on the example globins45.fa, first with ``--nonull2`` and then without.
"""

import math
from pathlib import Path

import pytest

import likebayes_pm as lb

# Forward bits, bits after the null2 correction, and the E-value
HMMSEARCH = {
    "HBA_MACFA": (75.0, 74.7, 9.9e-24),
    "MYG_HORSE": (63.3, 63.3, 3.6e-20),
    "MYG_MOUSE": (57.4, 57.3, 2.7e-18),
    "HBB_EQUHE": (52.9, 52.5, 8.5e-17),
    "HBA_ANSSE": (46.3, 46.3, 7.2e-15),
    "HBAD_CHLME": (40.1, 40.1, 6.3e-13),
}


def test_scores_and_evalues_are_those_of_hmmsearch():
    pytest.importorskip("pyhmmer")
    profile = lb.read_profile(Path(__file__).parent / "data" / "globin_start.hmm")
    corrected, raw = (
        lb.search_profile(
            profile, lb.example_data("globins45.fa"), correct_composition=correct
        ).hits.set_index("name")
        for correct in (True, False)
    )
    for name, (forward_bits, bits, evalue) in HMMSEARCH.items():
        assert raw.bits[name] == pytest.approx(forward_bits, abs=0.051)  # printed to 0.1
        assert corrected.bits[name] == pytest.approx(bits, abs=0.15)  # the envelopes may differ slightly too
        # HMMER's E-value is from its corrected score, and printed to two digits.
        bias = (forward_bits - bits) * profile.calibration["slope"]
        assert math.log(raw.evalue[name]) + bias == pytest.approx(math.log(evalue), abs=0.15)
