"""What a backend does for kernels. `stock.kernels` documents each name; `core.kernels` is the way to use them."""

from likebayes_pm._backend.choice import chosen_backend

if chosen_backend() == "fast":
    from likebayes_pm._backend.fast.interrupts import check_signals
    from likebayes_pm._backend.fast.kernels import jit, link
else:
    from likebayes_pm._backend.stock.kernels import check_signals, jit, link

__all__ = ["check_signals", "jit", "link"]
