"""The backend that reaches inside Numba, PyTensor and nutpie. It is imported only with `choice.TESTED` versions.

Each trick here must save at least 15% of a first or a later run. The figures beside the code are the CPU seconds
of a whole process, from ``python -m benchmarks backend``.
"""
