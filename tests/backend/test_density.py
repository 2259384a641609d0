"""What either backend's compiled density must do."""

import numpy as np
import pytensor.tensor as pt
import pytest

from likebayes_pm._backend.graphs import CompiledDensity, compiling


@pytest.fixture(scope="module")
def density():
    """Its two values are the sums of the two parts of a split, and its gradient is the point itself."""
    x, sizes = pt.dvector(), pt.lvector()
    first, second = pt.split(pt.specify_shape(x, 3), sizes, n_splits=2)
    with compiling():
        return CompiledDensity([x, sizes], pt.concatenate([pt.stack([first.sum(), second.sum()]), x]), 1)


def test_each_row_gets_its_values_and_gradient(density):
    points = np.array([[1.0, 2.0, 4.0], [8.0, 16.0, 32.0]])
    values, gradients = density.bind([(3,)], [np.array([1, 2])])(points)
    assert values.tolist() == [[1, 6], [8, 48]]
    assert gradients.tolist() == points.tolist()


def test_an_error_gives_nan_unless_it_is_asked_for(density):
    wrong_sizes = density.bind([(3,)], [np.array([1, 1])])
    assert all(np.isnan(part).all() for part in wrong_sizes(np.ones((1, 3))))
    with pytest.raises(ValueError, match=r"(?i)split"):
        wrong_sizes.raise_errors(np.ones(3))
    with pytest.raises((AssertionError, TypeError), match=r"(?i)length|shape"):
        density.bind([(2,)], [np.array([1, 1])]).raise_errors(np.ones(2))
