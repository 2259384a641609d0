"""Stationary distributions and matrix exponentials, with their gradients.

``ops`` has the PyTensor functions. ``stationary_kernels`` and ``expm_kernels`` are behind them, the second by
``uniformisation``, which multiplies small matrices with ``blocks``.
"""
