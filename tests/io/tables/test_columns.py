import numpy as np
import pytest

from likebayes_pm import InputError
from likebayes_pm.io.tables.columns import refuse_stray_word


def test_a_failed_formula_is_no_category_even_in_a_short_column():
    with pytest.raises(InputError, match=r"Column 'A' has '#DIV/0!', where a spreadsheet"):
        refuse_stray_word(np.array([0, 1, 1, 2]), ["on", "#DIV/0!", "off"], "Column 'A'")
