"""One judgement of the letters serves alignments, pair and profile HMMs, and Markov chains."""

import pytest

from likebayes_pm.io.alphabets import Dna, dna_likeness, letter_counts


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("HEAGAWGHEE", Dna.NO),
        ("MKXXXXXXLV", Dna.NO),
        ("RGDKGD", Dna.POSSIBLY),
        ("ACGTRY", Dna.POSSIBLY),
        ("ACGTACRY", Dna.PROBABLY),
        ("ACGTACGTAE", Dna.PROBABLY),  # a slip, which the reader can then name
        ("ATTATA", Dna.PROBABLY),  # or two states of a chain
        ("acguNN", Dna.SURELY),
        ("ACGxxxxxx---??", Dna.SURELY),
    ],
)
def test_letters_are_graded(letters, expected):
    assert dna_likeness(letter_counts(letters)) is expected
