"""What shortens the search where latent variables make each gradient costly: the joint density, which is cheap.

It gives the first steps their lengths, keeps the random starts within reach, and tells which of them to try.
"""

import numpy as np
from numpy.typing import NDArray
from pymc.distributions.transforms import CholeskyCovPacked

from likebayes_pm.inference.optimise.objective import Objective
from likebayes_pm.inference.optimise.optimiser import MEDIUM, Optimum, reparameterised
from likebayes_pm.inference.optimise.reparameterise import Reparameterisation
from likebayes_pm.inference.optimise.reparameterise_kernels import REAL

_STEP = 1e-4  # of a difference, in square-root coordinates
_MIN_EIGENVALUE = 1e-4  # of the information, scaled to a unit diagonal
_LONGEST_REAL_AXIS, _LONGEST_BOUNDED_AXIS = 30.0, 0.1
_MAX_NEWTON_STEPS, _WORTH_A_STEP = 5, 2.0  # the second is an expected gain, in log units
_LENGTHS = (1.0, 0.3, 0.1)  # of the trials along a Newton step
_MAX_DEFICIT = 30.0  # log units for each observation, by which a start may be worse than the first
_MAX_HALVINGS = 20
_VANISHED = 5.0  # log units below its start, from which a standard deviation may be on its way to 0
_PATH = np.linspace(0, 1, 6)  # where the way from a maximum to a start is checked


def first_steps(
    objective: Objective, reparam: Reparameterisation, u: NDArray
) -> tuple[NDArray, NDArray | None]:
    """A better start than ``u``, and `lbfgs`'s ``axes`` there. Without latent variables, ``u`` and None.

    The coefficients are fitted first, or else a variance would swell to take up their misfit. Their curvature is
    nearly that of the joint density along the path of the mode. A variance's is not, so the bounded coordinates
    are differenced in the objective itself.
    """
    if objective.laplace is None or not 0 < len(u) <= MEDIUM:
        return u, None
    function, real = reparameterised(objective, reparam), reparam.kinds == REAL
    value, gradient = function(u)
    axes = np.zeros((len(u), len(u)))
    for _ in range(_MAX_NEWTON_STEPS):
        if (
            root := _inverse_root(_coefficient_information(objective, reparam, u), _LONGEST_REAL_AXIS)
        ) is None:
            return u, None
        axes[np.ix_(real, real)] = root
        if not np.sum((gradient @ axes) ** 2) / 2 > _WORTH_A_STEP:
            break
        trials = (u + length * axes @ (gradient @ axes) for length in _LENGTHS)
        if (better := next(((v, found) for v in trials if (found := function(v))[0] > value), None)) is None:
            break
        u, (value, gradient) = better
    rows = [(gradient - function(point)[1])[~real] / _STEP for point in u + _STEP * np.eye(len(u))[~real]]
    # Far from the maximum, only the size of each curvature says anything about the way there.
    curvatures = np.nan_to_num(abs(np.diag(np.reshape(rows, (len(rows), len(rows))))))
    axes[~real, ~real] = np.maximum(curvatures, _LONGEST_BOUNDED_AXIS**-2) ** -0.5
    return u, axes


def _coefficient_information(objective: Objective, reparam: Reparameterisation, u: NDArray) -> NDArray:
    """Minus the Hessian in the real coordinates of the joint density, as the mode follows them."""
    real, laplace = reparam.kinds == REAL, objective.laplace
    if laplace is None or (mode := laplace.mode(reparam.unconstrained(u))) is None:
        return np.full((1, 1), np.nan)
    near = [u, *(u + _STEP * np.eye(len(u))[real])]
    points = laplace.follow(mode, np.array([reparam.unconstrained(point) for point in near]))
    in_x = objective.target.evaluate(points, objective.weights)[2]
    gradients = np.array([reparam.pull_back(*pair)[real] for pair in zip(near, in_x, strict=True)])
    rows = (gradients[0] - gradients[1:]) / _STEP
    return (rows + rows.T) / 2


def _inverse_root(information: NDArray, longest: float) -> NDArray | None:
    """Columns one standard error long, with negative curvature taken as positive. None if it is not finite."""
    if not np.isfinite(information).all():
        return None
    sizes = np.maximum(np.sqrt(abs(np.diag(information))), 1 / longest)
    scaled = information / np.outer(sizes, sizes)
    np.fill_diagonal(scaled, 1.0)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    return vectors / sizes[:, None] / np.sqrt(np.maximum(abs(eigenvalues), _MIN_EIGENVALUE))


def _joint(objective: Objective, points: NDArray, latent_from: NDArray) -> NDArray:
    """The joint density at the parameters of each of ``points``, with the latent values of ``latent_from``."""
    points = np.where(objective.layout.mask(objective.hidden), latent_from, points)
    return objective.target.evaluate(points, objective.weights)[0]


def within_reach(objective: Objective, points: list[NDArray], first: NDArray) -> list[NDArray]:
    """``points``, each drawn towards ``first`` until the latent variables could plausibly have a mode there.

    A vague prior puts a log rate in the hundreds, from which Newton's method descends by one a step.
    """
    if objective.laplace is None:
        return points
    centre, starts = objective.layout.centre, np.array(points)
    floor = _joint(objective, first[None], centre)[0] - _MAX_DEFICIT * objective.target.data_size
    far = np.arange(len(starts))
    for _ in range(_MAX_HALVINGS):
        if not len(far := far[_joint(objective, starts[far], centre) < floor]):
            break
        starts[far] = (starts[far] + first) / 2
    return list(starts)


def beyond_valleys(objective: Objective, best: NDArray, points: list[NDArray]) -> list[NDArray]:
    """Those of ``points`` towards which the joint density falls from the maximum ``best``, and rises again.

    A generalised linear mixed model has no such valley, while a mixture or a sinusoid has.
    """
    best, layout = objective.with_latent_modes(best), objective.layout
    # A Cholesky factor's other side is the same covariance, which `reflected` sees to.
    factors = [
        rv.name
        for rv, transform in layout.space.transforms.items()
        if isinstance(transform, CholeskyCovPacked)
    ]
    varied = ~layout.mask(factors)

    def has_valley(point: NDArray) -> bool:
        changes = np.diff(_joint(objective, best + np.outer(_PATH, varied * (point - best)), best))
        return bool(np.any((changes > 0) & np.logical_or.accumulate(changes < 0)))

    return list(filter(has_valley, points))


def reflected(optimum: Optimum, start: NDArray) -> NDArray | None:
    """The other side of a Cholesky factor's vanishing diagonal, if ``optimum`` has one: a point to go on from.

    With a zero on the diagonal, the column below it can change sign and give the same covariance. The likelihood
    may fall as the diagonal grows under one sign and rise under the other, so such a boundary is often no maximum.
    """
    layout, x, moved = optimum.reparam.layout, optimum.x, False
    for transform, part, shape in zip(
        layout.space.transforms.values(), layout.slices, layout.shapes, strict=True
    ):
        if not isinstance(transform, CholeskyCovPacked):
            continue
        rows, columns = np.tril_indices(int(np.sqrt(2 * shape[-1])))
        packed, first = x[part].reshape(-1, shape[-1]), start[part].reshape(-1, shape[-1])
        vanished = (rows == columns) & (rows < rows.max()) & (packed < first - _VANISHED)
        for factor, entry in np.argwhere(vanished):
            packed[factor, (columns == columns[entry]) & (rows > columns)] *= -1
            packed[factor, entry], moved = first[factor, entry] - _VANISHED / 2, True
    return x if moved else None
