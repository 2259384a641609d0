"""The base of the families' random variables: a density, a simulator and a starting point in one class."""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph import Apply, Variable
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape_i

import likebayes_pm.core.ops  # noqa: F401  (registers the rewrites that densities rely on)
from likebayes_pm.core.likelihoods import likelihood_class


class SimulatedRV(RandomVariable):
    """A random variable with a NumPy simulator.

    A subclass sets ``name``, ``signature``, ``dtype`` and ``_print_name`` as any `RandomVariable` does, and
    ``_supp_shape_from_params`` if an output axis appears in no input. Its public face is a
    ``pm.Distribution`` with this as ``rv_op`` and a ``dist`` method, but no ``logp``.
    """

    likelihood: Any = None
    """Its subclass of `Likelihood`, or ``"package.module:Class"`` for one to import when first needed."""

    # A subclass names the arguments of these three, one for each input of its signature.

    def simulate(self, rng: np.random.Generator, /, *parameters: Any, **_: Any) -> Any:
        """One draw, given arrays without batch axes."""
        raise NotImplementedError

    def log_density(self, value: Variable, /, *parameters: Any, **_: Any) -> Variable:
        """The normalised log density. It may have one term a site or step; PyMC sums them.

        `Likelihood.parameters` takes its names from this method's arguments.
        """
        raise NotImplementedError

    def typical_value(self, rv: Variable, /, *parameters: Any, **_: Any) -> Variable:
        """A point of the support, shaped like ``rv``. Only a variable used as a prior needs its own."""
        return pt.zeros(rv.shape, dtype=rv.dtype)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        """As PyTensor's, without slicing every parameter's shape, which is slow to build and to simplify."""
        lengths: dict[str, Any] = {}
        for parameter, axes in zip(dist_params, self.inputs_sig, strict=True):
            for axis, name in enumerate(axes, parameter.ndim - len(axes)):
                if name in self.output_sig and name not in lengths:
                    known = parameter.type.shape[axis]
                    lengths[name] = (
                        Shape_i(axis)(parameter) if known is None else pt.constant(known, dtype="int64")
                    )
        if len(lengths) < len(set(self.output_sig)):
            return super()._supp_shape_from_params(dist_params, param_shapes)
        return [lengths[name] for name in self.output_sig]

    def __getstate__(self) -> dict[str, Any]:
        # The process that unpickles this imports the class, and with it any step method for ``pm.sample``.
        return vars(self) | {"_likelihood": likelihood_class(self)}

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> NDArray:
        *parameters, size = arguments
        shapes = [np.shape(parameter) for parameter in parameters]
        cuts = [len(shape) - ndim for shape, ndim in zip(shapes, self.ndims_params, strict=True)]
        if size is None:
            size = np.broadcast_shapes(*(shape[:cut] for shape, cut in zip(shapes, cuts, strict=True)))
        parameters = [
            np.broadcast_to(parameter, (*size, *shape[cut:]))
            for parameter, shape, cut in zip(parameters, shapes, cuts, strict=True)
        ]
        draws = np.array(
            [self.simulate(rng, *(np.array(p[index]) for p in parameters)) for index in np.ndindex(*size)]
        )
        return draws.reshape((*size, *draws.shape[1:]))


@_logprob.register(SimulatedRV)
def _log_density(op: SimulatedRV, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Variable:
    return op.log_density(*values, *parameters)


@_support_point.register(SimulatedRV)
def _typical_value(op: SimulatedRV, rv: Variable, rng: Any, size: Any, *parameters: Any) -> Variable:
    # The shape comes from a copy, so that the value can take the place of ``rv`` in a graph.
    return op.typical_value(rv.owner.clone().default_output(), *parameters)


@numba_core_rv_funcify.register(SimulatedRV)
def _call_simulator(op: SimulatedRV, node: Apply) -> tuple[Any, None]:
    """Let a compiled graph call back to ``simulate``, seeded from the graph's own generator."""
    scalar = numba.from_dtype(np.dtype(op.dtype))
    draw_type = numba.types.Array(scalar, op.ndim_supp, "C") if op.ndim_supp else scalar

    def simulate(seed: Any, parameters: tuple) -> Any:
        draw = op.simulate(np.random.default_rng(seed), *map(np.array, parameters))
        return np.require(draw, op.dtype, ["C", "W"])[()]

    def draw_one(rng: np.random.Generator, *parameters: Any) -> Any:
        seed = rng.integers(0, 2**62)
        with numba.objmode(draw=draw_type):
            draw = simulate(seed, parameters)
        return draw

    return numba_njit(draw_one), None
