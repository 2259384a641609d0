"""The backend that reaches inside Numba, PyTensor and nutpie. It is imported only with `choice.TESTED` versions.

A trick for speed stays only while it saves 15% of a first or a later run. The figures beside the code are the CPU
seconds of a whole process, with the trick and without, from ``python -m benchmarks backend.tricks``.
"""
