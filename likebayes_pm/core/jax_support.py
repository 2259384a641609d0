"""Lets PyTensor's JAX backend run our Ops, without importing JAX before a graph is compiled for it."""

import importlib

from pytensor.compile import optdb
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter


class _RegisterCallbacks(GraphRewriter):
    """Changes nothing in the graph; a rewrite is simply the one step that precedes every JAX compilation."""

    def apply(self, fgraph: FunctionGraph) -> None:
        importlib.import_module("likebayes_pm.core.jax_callbacks")


optdb.register("likebayes_jax_callbacks", _RegisterCallbacks(), "jax", position=0)
