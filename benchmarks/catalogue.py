"""Whole warm runs of ``likebayes run NAME --cores 1``, against release 0.2.0.

``LIKEBAYES_RELEASED`` names a folder that holds that release, as ``git archive 9738c46 | tar x -C FOLDER`` fills
it. The release keeps its compiled code there too.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import likebayes_pm as lb
from benchmarks.harness import MissingPeerError, Row, benchmark, likebayes
from benchmarks.sweep.inputs import evolved, fasta_file, newick, text_file

TARGETS = {"disease_progression": 12, "profile_hmm": 3, "wright_fisher": 3}
TARGET_FOR_ALL = 3
# A warm-up on the first lines of these files compiles the same code far sooner.
SHORT_DATA = {
    "disease_progression": ("--visits", "cav.csv", 150),
    "wright_fisher": ("--samples", "allele_series.csv", 3),
}
FEW_TAXA, MANY_TAXA, SITES = 20, 200, 1000


def _run(name: str, *options: object, checkout: Path | None = None) -> tuple[float, float]:
    """CPU seconds and peak megabytes. Python imports the package of the folder in which it starts."""
    caches = {} if checkout is None else {"LIKEBAYES_CACHE_DIR": str(checkout / "cache")}
    with tempfile.TemporaryDirectory() as folder:
        arguments = "run", name, "--cores", 1, "--seed", 1, "--out", folder, *options
        return likebayes(*arguments, cwd=checkout, env=os.environ | caches)


def _warm_up(name: str, checkout: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options: list[object] = ["--draws", 200]
        if name in SHORT_DATA:
            option, file, count = SHORT_DATA[name]
            lines = lb.example_data(file).read_text().splitlines(keepends=True)
            options += [option, text_file(f"{folder}/{file}", "".join(lines[:count]))]
        _run(name, *options, checkout=checkout)


@benchmark
def entries() -> Iterator[Row]:
    """Each entry of the release on its own example, and then all of them together."""
    released = Path(os.environ.get("LIKEBAYES_RELEASED", "")).resolve()
    if "LIKEBAYES_RELEASED" not in os.environ or not (released / "models").is_dir():
        raise MissingPeerError("LIKEBAYES_RELEASED does not name a checkout of release 0.2.0")
    rows = []
    for name in sorted(path.stem for path in (released / "models").glob("[!_]*.py")):
        _warm_up(name)
        _warm_up(name, released)
        (ours, megabytes), (theirs, _) = _run(name), _run(name, checkout=released)
        rows.append(
            Row(f"`likebayes run {name}`", ours, "0.2.0", theirs, TARGETS.get(name), megabytes=megabytes)
        )
        yield rows[-1]
    ours, theirs = sum(row.ours for row in rows), sum(row.theirs for row in rows)
    megabytes = max(row.megabytes for row in rows)
    yield Row(f"All {len(rows)} entries", ours, "0.2.0", theirs, TARGET_FOR_ALL, megabytes=megabytes)


@benchmark
def taxa() -> Iterator[Row]:
    """The four models of ``run phylogeny`` on simulated alignments, each on its true tree."""
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (FEW_TAXA, FEW_TAXA, MANY_TAXA):  # the first is a warm-up
            alignment = fasta_file(f"{folder}/a.fasta", evolved(count, SITES)[0].sequences())
            tree = text_file(f"{folder}/a.nwk", newick(count))
            costs[count] = _run("phylogeny", "--alignment", alignment, "--tree", tree)
    (few, _), (many, megabytes) = costs[FEW_TAXA], costs[MANY_TAXA]
    yield Row(
        f"`likebayes run phylogeny`, {MANY_TAXA} taxa of {SITES:,} sites",
        many,
        f"{MANY_TAXA // FEW_TAXA} runs on {FEW_TAXA} taxa",
        few * MANY_TAXA / FEW_TAXA,
        target=1,
        megabytes=megabytes,
    )
