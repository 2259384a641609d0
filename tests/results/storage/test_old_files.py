"""Files written by earlier versions still open, and every result type has such a file."""

import json

import pytest

import likebayes_pm as lb
from tests.results.make_saved_results import SAVED, figures, public_result_types
from tests.results.saved_values import assert_same, awkward_values

FILES = sorted(SAVED.glob("format-*/*.nc"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_old_file_opens_with_its_recorded_figures(path):
    result = lb.load(path)
    recorded, found = json.loads(path.with_suffix(".json").read_text()), figures(result)
    assert recorded
    assert {place: found.get(place) for place in recorded} == recorded
    if path.stem[0].isupper():
        assert type(result) is getattr(lb, path.stem)
        assert repr(result)


def test_the_first_format_holds_every_kind_of_value():
    for name, value in lb.load(SAVED / "format-1/values.nc").items():
        assert_same(value, awkward_values()[name])


def test_every_result_type_has_a_file():
    lacking = public_result_types() - {path.stem for path in FILES}
    assert not lacking, "Add a recipe, and run: python -m tests.results.make_saved_results"
