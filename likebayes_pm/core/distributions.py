"""The base of the families' random variables: a density, a simulator and a starting point in one class."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape_i

import likebayes_pm.core.ops  # noqa: F401  (registers the rewrites that densities rely on)
from likebayes_pm._backend.graphs import register_simulator
from likebayes_pm._backend.pymc_names import dispatch_logprob, dispatch_support_point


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


@dispatch_logprob.register(SimulatedRV)
def _log_density(op: SimulatedRV, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any) -> Variable:
    return op.log_density(*values, *parameters)


@dispatch_support_point.register(SimulatedRV)
def _typical_value(op: SimulatedRV, rv: Variable, rng: Any, size: Any, *parameters: Any) -> Variable:
    # The shape comes from a copy, so that the value can take the place of ``rv`` in a graph.
    return op.typical_value(rv.owner.clone().default_output(), *parameters)


register_simulator(SimulatedRV)
