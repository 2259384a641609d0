"""The names that a node gives to its variable and dimension in a model."""

_TAKEN = {"chain", "draw", "sample", "row", "node", "rows", "observed_rows"}


def _safe(node: str) -> str:
    return node.replace("/", "∕")  # PyMC and netCDF forbid the slash, so a look-alike stands in


def table_name(node: str) -> str:
    """The variable that holds the node's table."""
    return f"{_safe(node)}_probs"


def state_dimension(node: str) -> str:
    """The dimension over the node's states: the node's own name, unless that means something else."""
    return f"{_safe(node)}_state" if node in _TAKEN or node.endswith("_probs") else _safe(node)
