"""A flag takes only a boolean, and a named choice only its names."""

import inspect
from types import FunctionType, MethodType
from typing import Literal

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.core.options import checked

type Method = Literal["auto", "exact"]


@checked
def example(clock: bool = False, *, method: Method | None = None, size: Literal["all"] | float = "all"):
    return clock, method, size


def test_good_values_pass_unchanged():
    assert example(np.True_, method="exact", size=2.5) == (True, "exact", 2.5)
    assert example(method=None) == (False, None, "all")


@pytest.mark.parametrize("value", ["relaxed", "False", 1, None, [True]])
def test_a_flag_refuses_what_is_merely_true_or_false(value):
    for call in (lambda: example(value), lambda: example(clock=value)):
        with pytest.raises(lb.InputError, match=r"clock=.* is not a flag"):
            call()


@pytest.mark.parametrize("keywords", [{"method": "Exact"}, {"method": True}, {"method": 0}, {"size": "any"}])
def test_a_named_choice_lists_its_names(keywords):
    with pytest.raises(lb.InputError, match="Choose one of 'a"):
        example(**keywords)


def public_functions():
    for name in lb.__all__:
        found = getattr(lb, name)
        if inspect.isfunction(found):
            yield found
        elif inspect.isclass(found) and not hasattr(found, "competence"):  # which PyMC alone calls
            for method in vars(found):
                if not method.startswith("_") and isinstance(
                    getattr(found, method), FunctionType | MethodType
                ):
                    yield getattr(found, method)


def test_every_public_flag_and_choice_refuses_another_word():
    tried = 0
    for function in public_functions():
        for parameter in inspect.signature(function).parameters.values():
            annotation = str(getattr(parameter.annotation, "__value__", parameter.annotation))
            if parameter.annotation is bool or (
                "Literal[" in annotation and "str" not in annotation.split(" | ")
            ):
                tried += 1
                with pytest.raises(lb.InputError, match=f"{parameter.name}='relaxed'"):
                    function(**{parameter.name: "relaxed"})
    assert tried > 50
