"""What the inference routes need to know about an alignment on a known tree."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.draws import dims_of, labels_of
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.graphs import current_values, random_parents
from likebayes_pm.core.labels import positions
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.protocols import Figures, NewData, Point, Resampling, SampleSpace, StartingValues
from likebayes_pm.inference.model.label_order import recorded_labels
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.sequences.alphabets import STATES
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.distribution import Structure
from likebayes_pm.phylo.partitions import partition_frequencies, site_partitions
from likebayes_pm.phylo.simulation import Process, draw_sites
from likebayes_pm.phylo.starts import clock_start, named_starts, parsimony_lengths
from likebayes_pm.phylo.substitution.names import refuse_constant_sites
from likebayes_pm.phylo.substitution.state_sets import state_sets

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGEST_RESAMPLE = 2**28
_PLATEAU = 0.05


def site_coordinates(alignment: Alignment) -> Sequence[int]:
    return alignment.site_numbers.tolist() if alignment.excluded else range(1, alignment.n_sites + 1)


class AlignmentLikelihood(StartingValues):
    """For any distribution of a site by taxon array of codes."""

    unit = "site"

    @property
    def meanings(self) -> NDArray:
        raise NotImplementedError

    @property
    def dims(self) -> tuple[str, ...]:
        return dims_of(self.model, self.rv.name, 2)

    @cached_property
    def alignment(self) -> Alignment:
        taxa = labels_of(self.model, self.rv.name)[1] or range(self.value.shape[1])
        symbols = tuple(map(str, self.model.coords.get(self.named("symbol")) or range(len(self.meanings))))
        states = "".join(symbols[: self.meanings.shape[1]])
        return Alignment(
            taxa=tuple(map(str, taxa)),
            alphabet=next((name for name, letters in STATES.items() if letters == states), "standard"),
            codes=self.value.T.astype(np.uint8, copy=False),
            symbols=symbols,
            meanings=self.meanings.astype(bool),
            excluded=self._excluded(),
            own_states=self.named("site_state_set") in self.model.named_vars,
        )

    def _excluded(self) -> tuple[int, ...]:
        """The columns, from 0, whose numbers the labels of the sites pass over."""
        if self.dims[0] != self.named("site") or self.named("symbol") not in self.model.coords:
            return ()
        numbers = self.model.coords[self.dims[0]]
        if numbers is None or not isinstance(numbers[-1], int) or numbers[-1] <= len(numbers):
            return ()
        return tuple(np.setdiff1d(np.arange(numbers[-1]), np.array(numbers) - 1).tolist())

    def site_labels(self) -> NDArray:
        labels, sites = labels_of(self.model, self.rv.name)[0], len(self.value)
        return np.array(labels) if labels is not None and len(labels) == sites else np.arange(1, sites + 1)

    @cached_property
    def informative(self) -> NDArray:
        """Whether each site has any data."""
        return (~self.meanings.all(axis=1)).take(self.value.T).any(axis=0)

    def multiplicities(self) -> NDArray:
        return self.informative.astype(np.int64)

    def sample_space(self) -> SampleSpace:
        blank = self.meanings.all(axis=1)
        canonical = np.where(blank, blank.argmax(), np.arange(len(blank))).astype(np.uint8)
        taxa = np.argsort(self.alignment.taxa)
        taxa = taxa[~blank[self.value].all(axis=0)[taxa]]  # one without data adds nothing to the likelihood
        columns = canonical[self.value[self.informative][:, taxa]]
        return SampleSpace(columns, discrete=True, ordered=not self.independent)

    def read(self, data: Any) -> Alignment:
        """Other data, in the alphabet of this alignment."""
        own = self.alignment
        if isinstance(data, Alignment):
            return data
        return as_alignment(data, alphabet=own.alphabet if own.alphabet in STATES else own.states)

    def counted_parameters(self) -> int:
        """Fixed frequencies that are this data's own were estimated from it, so AIC and BIC count them."""
        # Partitions with a model of their own have its name as a further prefix.
        partitions = set(self.labels("partition"))
        prefixes = [self.named("")] + [
            dim.removesuffix("partition")
            for dim, labels in self.model.coords.items()
            if re.fullmatch(rf"{re.escape(self.named(''))}[^:]+::partition", dim)
            and set(labels) < partitions
            and dim.removesuffix("partition") + "alignment" not in self.model.named_vars
        ]
        stored = [self.model.named_vars.get(prefix + "frequencies") for prefix in prefixes]
        stored = [variable for variable in stored if variable in self.model.data_vars]
        if not stored:
            return 0
        rows = np.unique(np.vstack(current_values(stored)), axis=0)
        counted = self.alignment.frequencies()[None]
        if partitions:
            [parts] = current_values([self.model.named_vars[self.named("site_partition")]])
            counted = np.vstack([counted, partition_frequencies(self.alignment, parts)])
        same = np.isclose(rows[:, None], counted, rtol=1e-12, atol=0).all(axis=2).any(axis=1)
        return int((same & (np.ptp(rows, axis=1) > 0)).sum()) * (rows.shape[1] - 1)

    def new_data(self, data: Any, **more: Any) -> NewData:
        own, new = self.alignment, self.read(data)
        if new.alphabet != own.alphabet:
            raise InputError(f"The alignment is {new.alphabet}, not {own.alphabet}. Build a new model.")
        codes = new.codes[positions(new.taxa, own.taxa, "The alignment")]
        used = [new.symbols[code] for code in np.unique(codes)]
        if unknown := [symbol for symbol in used if symbol not in own.symbols]:
            raise InputError(
                f"The alignment has {listing(unknown)}, which the model lacks. Build a new model."
            )
        table = np.array([own.symbols.index(s) if s in used else 0 for s in new.symbols], np.uint8)
        values = {self.data_name(self.observed): np.ascontiguousarray(table[codes].T), **more}
        if own.own_states:
            frequencies, which = state_sets(replace(own, codes=table[codes]))
            values |= {self.named("state_set_frequencies"): frequencies, self.named("site_state_set"): which}
        return NewData(values, {self.dims[0]: site_coordinates(new)})

    def statistics(self, data: NDArray) -> dict[str, float]:
        """Summaries of an alignment, in which the observed gaps and ambiguities are blanked."""
        states = self.meanings.shape[1]
        codes = np.where(self.value < states, data, states) if data.shape == self.value.shape else data
        codes = np.ascontiguousarray(np.minimum(codes, states), np.uint8)
        by_site, by_taxon = (np.stack([(codes == s).sum(axis) for s in range(states)], 1) for axis in (1, 0))
        known = by_site.sum(axis=1)
        expected = np.outer(by_taxon.sum(axis=1), by_taxon.sum(axis=0)) / max(known.sum(), 1)
        return {
            "variable sites": float(((by_site > 0).sum(axis=1) > 1).sum()),
            "distinct columns": float(len(np.unique(codes.view(f"V{codes.shape[1]}")))),
            "pairwise difference": 1 - (by_site * (by_site - 1)).sum() / max((known * (known - 1)).sum(), 1),
            "composition chi-square": float(((by_taxon - expected) ** 2 / np.maximum(expected, 1e-9)).sum()),
        }

    def start(self, values: dict[str, Any]) -> Point:
        """A start from the usual values of the substitution parameters, and from ``values``."""
        counted = 0.98 * self.alignment.frequencies() + 0.02 / self.meanings.shape[1]
        usual = {"kappa": 3.0, "gamma_shape": 0.6, "p_invariant": 0.2, "frequencies": counted}
        usual["exchange_rates"] = np.array([1, 3, 1, 1, 3, 1]) / 10
        free = [rv for rv in random_parents(self.model, self.inputs) if rv in self.model.free_RVs]
        shapes = {
            rv.name: tuple(map(len, labels))  # type: ignore[arg-type]
            for rv in free
            if None not in (labels := labels_of(self.model, rv.name))
        }
        return named_starts(free, shapes, usual | values)

    def restarts(self, point: Point) -> list[Point]:
        """At a tiny gamma shape one category has all the change, and the likelihood no longer feels the shape."""
        starts = []
        for rv in random_parents(self.model, self.inputs):
            if (
                rv.name.rpartition("::")[2] == "gamma_shape"
                and (point.get(rv.name, np.ones(1)) < _PLATEAU).any()
            ):
                shapes = np.where(point[rv.name] < _PLATEAU, 3 * _PLATEAU, point[rv.name])
                starts.append(named_starts([rv], {rv.name: shapes.shape}, {"gamma_shape": shapes}))
        return list(filter(None, starts))


class KnownTree(AlignmentLikelihood, Resampling, Figures):
    @cached_property
    def structure(self) -> Structure:
        return Structure.of(self.inputs)

    @property
    def meanings(self) -> NDArray:
        return self.structure.meanings

    @cached_property
    def parts(self) -> NDArray:
        """For each site, the row of the parameters that it takes."""
        return current_values([self.inputs[5]])[0]

    @property
    def partitions(self) -> NDArray:
        """The partition of each site. Under Mk, `parts` divides these further by their sets of states."""
        if not self.alignment.own_states:
            return self.parts
        return self.parts % len(self.model.coords.get(self.named("partition"), [None]))

    @cached_property
    def tree(self) -> Tree:
        """The topology, without lengths."""
        taxa, parents = self.alignment.taxa, self.structure.parents
        labels = ("",) * (len(parents) + 1 - len(taxa))
        return Tree(
            taxa=taxa, parents=np.array(parents), lengths=np.full(len(parents), np.nan), labels=labels
        )

    def processes(self, result: Any, most: int | None) -> list[Process]:
        """The numerical parameters at each of at most ``most`` draws."""
        arrays = self.at(result, self.inputs[:5], most)
        count = max(map(len, arrays))
        return [Process(*(array[draw % len(array)] for array in arrays)) for draw in range(count)]

    def sample_space(self) -> SampleSpace:
        return replace(
            super().sample_space(), given="each site being variable" * bool(self.structure.variable_only)
        )

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray | None:
        """Simulated alignments with the observed pattern of missing data."""
        if self.structure.variable_only:  # blanking could make a site constant
            return None
        [process], missing = self.processes(point, 1), self.meanings.all(axis=1)[self.value]
        drawn = draw_sites(rng, process, np.tile(self.parts, count), self.structure.parents)
        return np.where(missing, self.value, drawn.reshape(count, *self.value.shape))

    def with_multiplicities(self, counts: NDArray) -> NDArray | None:
        if self.parts.any() or len(counts) * self.value.size > _LARGEST_RESAMPLE:
            return None
        counts = np.where(self.informative, counts, 1).astype(np.int64)  # blank columns keep the length
        return np.array([np.repeat(self.value, row, axis=0) for row in counts])

    def new_data(self, data: Any, **more: Any) -> NewData:
        partitions, data = more.pop("partitions", None), self.read(data)
        names = self.model.coords.get(self.named("partition"))
        if partitions is not None:
            if names is None:
                raise InputError("The model has no partitions. Leave partitions= out, or build a new model.")
            data, given, parts, _ = site_partitions(partitions, data)
            order = np.argsort(positions(given, names, "partitions"))
            more[self.named("site_partition")] = order[parts].astype(np.int32)
        elif data.n_sites != len(self.parts) and names is not None and len(names) == 1:
            more[self.named("site_partition")] = np.zeros(data.n_sites, np.int32)
        elif data.n_sites != len(self.parts) and self.partitions.any():
            raise InputError(
                f"The model's partitions cover {len(self.parts)} sites, not {data.n_sites}. Pass partitions=."
            )
        new = super().new_data(data, **more)
        if self.structure.variable_only:
            refuse_constant_sites(data)
        return new

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        parents = self.structure.parents
        lengths = parsimony_lengths(self.value, self.meanings, self.structure.joins())
        values: dict[str, Any] = {
            "branch_length": lengths,
            "partition_share": np.bincount(self.partitions) / len(self.parts),
        }
        if self.named("root_age") in self.model.named_vars:
            values["root_age"], values["age_ratio"] = clock_start(lengths, parents)
        if (names := recorded_labels(self.model, self.named("branch"))) is not None:
            values["branch_length"] = lengths[positions(names, self.labels("branch"), "branch_length")]
        return [self.start(values)]

    def figures(self, result: Any) -> dict[str, "Figure"]:
        from likebayes_pm.phylo.plots import plot_site_rates, plot_tree

        pictures = {"The tree": plot_tree(self.model, result, name=self.rv.name)}
        if self.processes(result, 1)[0].rates.size > 1:
            pictures["The rate of each site"] = plot_site_rates(self.model, result, name=self.rv.name)
        return pictures


def known_tree(model: pm.Model, name: str | None = None) -> KnownTree:
    return find_likelihood(model, KnownTree, name, "alignment from phylogeny with a tree")
