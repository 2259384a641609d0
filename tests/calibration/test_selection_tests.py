"""How often the tests of selection reject on genes that were simulated without any."""

import numpy as np
import pytest
from scipy import stats

import likebayes_pm as lb
from tests.calibration.families import TREE, coding_alignment
from tests.calibration.ranks import DATA_SETS, simulate_into

pytestmark = pytest.mark.calibration

# The null, the alternative, the foreground, the null's true values, and whether the test claims its exact level.
CASES = {
    "two_ratio": ("M0", {"foreground": ["a", "b"]}, {"omega": 0.3}, True),
    "M2a": ("M1a", {}, {"p0": 0.6, "omega0": 0.1}, False),
    "M8": ("M7", {}, {"p": 0.4, "q": 0.6}, False),
    "branch_site_A": (
        "branch_site_A_null",
        {"foreground": ["a", "b"]},
        {"p2": 0.5, "conserved_share": 0.7, "omega0": 0.1},
        True,
    ),
}


def p_values(name, data_sets=DATA_SETS):
    null_name, options, values, _ = CASES[name]
    genes, rng = coding_alignment(300), np.random.default_rng(0)
    null = lb.codon_phylogeny(
        genes, TREE, null_name, frequencies="equal", **(options if null_name != "M0" else {})
    )
    alternative = lb.codon_phylogeny(genes, TREE, name, frequencies="equal", **options)
    truth = {
        key: np.array(v)[None] for key, v in (values | {"kappa": 3.0, "branch_length": [0.3] * 7}).items()
    }
    for _ in range(data_sets):
        simulate_into(null, truth, rng)
        alternative["codes"].set_value(null["codes"].get_value())
        yield lb.likelihood_ratio_test(null, alternative).p_value


@pytest.mark.parametrize("name", CASES)
def test_a_test_of_selection_holds_its_level(name):
    rejected = sum(p < 0.05 for p in p_values(name))
    print(f"{name}: rejects {rejected / DATA_SETS:.1%} at 5%")
    fewest, most = stats.binom.interval(0.999, DATA_SETS, 0.05)
    assert rejected <= most
    assert rejected >= fewest or not CASES[name][3]
