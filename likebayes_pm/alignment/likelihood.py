"""What the pair and profile HMM distributions share: their Op, and the handling of padded sequences."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.alignment.alphabets import PAD, Alphabet, find_alphabet
from likebayes_pm.alignment.likelihood_kernels import likelihood_kernels
from likebayes_pm.alignment.profile.paths import DELETE, INSERT
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.ops import Kernels, LikelihoodOp
from likebayes_pm.core.protocols import NewData, Resampling, SampleSpace

MAX_PADDED_BYTES = 10**9
MEAN_DRAWS = 200
"""How many posterior draws give the mean parameters at which one alignment is made."""


class SequenceTerms(LikelihoodOp):
    """The log probability of each pair or sequence; see `likelihood_kernels` for the inputs."""

    __props__ = ("kind", "classes")
    signature = "u1(u,w),f8(t,c,k),f8(n,v),f8(t,s),f8()->f8(u)"
    differentiable = (1, 2, 3)

    def __init__(self, kind: str, classes: int = 1) -> None:
        self.kind, self.classes = kind, classes

    @property
    def kernels(self) -> Kernels:
        return Kernels(*likelihood_kernels(self.kind, self.classes))


def apply_op(
    op: SimulatedRV, *parameters: Any, size: Any = None, rng: Any = None, **options: Any
) -> Variable:
    """The ``rv_op`` of a distribution whose ``dist`` passes a configured Op as the first parameter."""
    rng = pt.random.shared_rng(seed=None) if rng is None else rng
    return op(*map(pt.as_tensor, parameters), size=size, rng=rng, return_next_rng=True, **options)[1]


def check_padded_size(rows: int, width: int) -> None:
    if rows * width > MAX_PADDED_BYTES:
        raise InputError(
            f"The model would hold {rows:,} sequences in rows of {width:,}, with room to simulate longer "
            f"ones; the limit is {MAX_PADDED_BYTES:,} symbols. Use fewer sequences."
        )


def draw_categories(rng: np.random.Generator, probabilities: NDArray) -> NDArray:
    """One category from each row of ``probabilities``."""
    edges = probabilities.cumsum(axis=-1)
    return (rng.random(len(edges))[:, None] * edges[:, -1:] >= edges[:, :-1]).sum(axis=1).astype(np.uint8)


class SequenceLikelihood(Resampling):
    """For data with one independent unit along the first axis, and padded sequences along the last."""

    @property
    def alphabet(self) -> Alphabet:
        return find_alphabet(self.rv.owner.op.alphabet)

    @property
    def unit_labels(self) -> list[Any]:
        labels = self.model.coords.get(self.pointwise_dims(1)[0])
        if labels is None or len(labels) != len(self.value):
            return list(range(len(self.value)))
        return list(labels)

    def unit_index(self, label: Any) -> int:
        """Where the unit with this label stands. None will do if there is only one."""
        labels = list(map(str, self.unit_labels))
        if str(label) not in labels and (label is not None or len(labels) > 1):
            raise InputError(f"{self.unit} is {label!r}. Choose one of {listing(labels)} with {self.unit}=.")
        return 0 if label is None else labels.index(str(label))

    def replaced(self, codes: NDArray, labels: list[str]) -> NewData:
        """The model's data and dimensions for other ``codes``."""
        dims = self.pointwise_dims(codes.ndim)
        coords: dict[str, list] = {dims[0]: labels, dims[-1]: list(range(1, codes.shape[-1] + 1))}
        return NewData({self.data_name(self.observed): codes}, coords)

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        return np.stack([self.value.repeat(row, axis=0) for row in np.asarray(counts, int)])

    def statistics(self, data: NDArray) -> dict[str, float]:
        residues = (data != PAD) & (data != DELETE)
        counts = np.bincount(data[residues] % INSERT, minlength=1)
        return {
            "mean length": residues.sum(axis=-1).mean(),
            "share of the commonest residue": int(counts.max()) / max(int(counts.sum()), 1),
        }

    def sample_space(self) -> SampleSpace:
        longest = int((self.value != PAD).sum(axis=-1).max())
        return SampleSpace(
            self.value[..., :longest].reshape(len(self.value), -1), discrete=True, ordered=False
        )
