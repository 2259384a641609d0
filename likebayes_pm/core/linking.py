"""To be deleted once its importers use `core.kernels.linked`."""

from typing import Any

from likebayes_pm.core.kernels import linked


def external_call(kernel: Any, argument_types: Any) -> tuple[Any, str]:
    call = linked(kernel, argument_types)
    return call, getattr(call, "symbol", call.__qualname__)
