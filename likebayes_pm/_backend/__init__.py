"""How kernels and models become machine code. Only this package may use a library's private names.

There are two backends, and `choice` picks one for the process:

- `stock` calls only the public interfaces of Numba, PyTensor and nutpie.
- `fast` gives the same numbers sooner, by reaching inside the versions of them that it was tested with.

The rest of likebayes_pm sees neither. It imports:

- `kernels`, to compile a function; this does not import PyTensor;
- `graphs`, to compile a model's density and the Ops in it;
- `pymc_names`, for the few private names of PyMC that have no public equivalent;
- `cache_files` and `intrinsics`, which both backends share.
"""
