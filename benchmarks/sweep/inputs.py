"""Seeded inputs of any size, and the calls that the families share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import likebayes_pm as lb
from benchmarks.sweep.clock import Clock

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
SEEDED = {"random_seed": 1}
ONE_CORE = {"random_seed": 1, "cores": 1}
SHORT_RUN = {"draws": 150, "tune": 150, "chains": 2, "progressbar": False, **ONE_CORE}


def generator(seed: int = 1) -> np.random.Generator:
    return np.random.default_rng(seed)


def letters(length: int, alphabet: str = "ACGT", seed: int = 1) -> str:
    return generator(seed).choice(np.frombuffer(alphabet.encode(), np.uint8), length).tobytes().decode()


def mutated(sequence: str, alphabet: str, seed: int, rate: float = 0.2, gap: str = "") -> str:
    """A copy with a share ``rate`` of its letters redrawn, and a tenth as many replaced by ``gap``."""
    rng = generator(seed)
    chance, others = rng.random(len(sequence)), rng.choice(list(alphabet), len(sequence))
    return "".join(np.where(chance < rate / 10, gap, np.where(chance < rate, others, list(sequence))))


def family(count: int, length: int, alphabet: str = AMINO_ACIDS, gap: str = "-") -> dict[str, str]:
    """Relatives of one sequence, which are aligned unless ``gap`` is empty."""
    ancestor = letters(length, alphabet, seed=0)
    return {f"s{i}": mutated(ancestor, alphabet, i + 1, gap=gap) for i in range(count)}


def genome(length: int) -> tuple[str, pd.DataFrame]:
    """DNA poor in CpG with an island every 10 kb, and those islands."""
    background, starts = letters(length).replace("CG", "TG"), np.arange(0, length, 10_000)
    island = letters(800, "ACCGGT")
    bases = "".join(background[s : s + 4000] + island + background[s + 4800 : s + 10_000] for s in starts)
    return bases, pd.DataFrame({"chrom": "chr1", "start": starts + 4000, "end": starts + 4800})


def sticky_path(steps: int, states: int, stay: float = 0.9) -> NDArray:
    rng = generator()
    return rng.integers(states, size=steps + 1)[np.cumsum(rng.random(steps) > stay)]


def newick(taxa: int, seed: int = 1, ladder: bool = False) -> str:
    """A rooted tree of tips t0, t1, ... joined at random, or else each to all those before it."""
    rng, nodes = generator(seed), [f"t{i}" for i in range(taxa)]
    while len(nodes) > 1:
        a, b = (nodes.pop(-1 if ladder else rng.integers(len(nodes))) for _ in range(2))
        nodes.append(f"({a}:{rng.uniform(0.01, 0.1):.4f},{b}:{rng.uniform(0.01, 0.1):.4f})")
    return nodes[0] + ";"


def evolved(taxa: int, sites: int) -> tuple["lb.Alignment", "lb.Tree"]:
    tree = lb.as_tree(newick(taxa))
    return lb.simulate_alignment(tree, sites, "K80+G4", kappa=4, gamma_shape=0.7, **SEEDED), tree


def fasta_file(name: str, sequences: Mapping[str, str]) -> str:
    with open(name, "w") as file:
        for title, sequence in sequences.items():
            file.write(f">{title}\n")
            file.writelines(sequence[i : i + 60] + "\n" for i in range(0, len(sequence), 60))
    return name


def text_file(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


def vcf_file(name: str, variants: int, people: int) -> str:
    calls = generator().choice(["0/0", "0/1", "1/1", "./."], (100, people), p=[0.6, 0.3, 0.08, 0.02])
    rows, samples = ["\t".join(row) for row in calls], "\t".join(f"s{i}" for i in range(people))
    header = (
        '##fileformat=VCFv4.2\n##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="Call">\n'
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{samples}\n"
    )
    records = (f"1\t{v + 1}\t.\tA\tG\t.\t.\t.\tGT\t{rows[v % 100]}\n" for v in range(variants))
    return text_file(name, header + "".join(records))


def afresh(method: Callable) -> Callable:
    """A method of a fit or a bootstrap that forgets, at each call, the answers which they keep."""

    @wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        return getattr(replace(method.__self__, computed={}), method.__name__)(*arguments, **options)

    return call


def build_and_fit(time: Clock, factory: Any, /, *data: Any, label: str = "", power: float = 1, **options):
    """Time a factory and the ML fit of its model, and return both."""
    model = time(factory, *data, label=label, power=power, **options)
    name = ", ".join(filter(None, [factory.__name__, label]))
    return model, time(lb.fit_ml, model, label=name, power=power)


def routes(time: Clock, model: Any, fit: Any, power: float = 1) -> Any:
    """Time what follows a fit in most analyses, and return the posterior."""
    time(afresh(fit.summary), power=power)
    posterior = time(lb.sample, model, power=power, **SHORT_RUN)
    time(lb.summary, posterior, power=power)
    time(lb.loo, model, posterior, power=power)
    time(lb.predictive_check, model, posterior, draws=20, power=power, **SEEDED)
    return posterior
