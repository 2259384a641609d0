"""One judgement of the letters serves alignments, pair and profile HMMs, and Markov chains."""

import pytest

from likebayes_pm.io.sequences.alphabets import DnaLikeness, dna_likeness, letter_counts


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("HEAGAWGHEE", DnaLikeness.NO),
        ("MKXXXXXXLV", DnaLikeness.NO),
        ("RGDKGD", DnaLikeness.POSSIBLY),
        ("ACGTRY", DnaLikeness.POSSIBLY),
        ("ACGTACRY", DnaLikeness.PROBABLY),
        ("ACGTACGTAE", DnaLikeness.PROBABLY),  # a slip, which the reader can then name
        ("ATTATA", DnaLikeness.PROBABLY),  # or two states of a chain
        ("acguNN", DnaLikeness.SURELY),
        ("ACGxxxxxx---??", DnaLikeness.SURELY),
    ],
)
def test_letters_are_graded(letters, expected):
    assert dna_likeness(letter_counts(letters)) is expected
