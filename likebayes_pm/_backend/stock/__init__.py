"""The backend that calls only the public interfaces of Numba, PyTensor and nutpie. Read this one first."""
