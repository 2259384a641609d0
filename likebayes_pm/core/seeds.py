"""The seeds of random work, and the checksums that results record with them. This module does not import PyMC."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError

type RandomSeed = int | np.random.Generator | None


def resolve_seed(random_seed: RandomSeed) -> int:
    """A seed that can be recorded. None draws a fresh one."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**31))
    if not isinstance(random_seed, int | np.integer) or not 0 <= random_seed < 2**63:
        raise InputError(f"random_seed is {random_seed!r}. Give a whole number from 0, or a NumPy Generator.")
    return int(random_seed)


def generator(random_seed: RandomSeed) -> np.random.Generator:
    """The random numbers of a call that records no seed. A Generator is used as it is."""
    if isinstance(random_seed, np.random.Generator):
        return random_seed
    return np.random.default_rng(resolve_seed(random_seed))


def checksum(arrays: Iterable[NDArray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
