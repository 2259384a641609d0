"""Readers, writers and the plain data types."""

import numpy as np
import pandas as pd

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import family, fasta_file, generator, letters, newick, text_file


@workload("rows", 100, 50_000)
def tables(n, time):
    rng = generator()
    table = pd.DataFrame(
        {"x": rng.normal(size=n), "n": rng.poisson(5, n), "call": rng.choice(["AA", "Aa"], n)}
    )
    table["name"] = [f"s{i}" for i in range(n)]
    time(lb.write_table, table, "a.csv", overwrite=True)
    time(lb.read_table, "a.csv")
    table.to_csv("b.csv", sep=";", decimal=",", index=False)
    time(lb.read_table, "b.csv", label="decimal commas")
    table.to_csv("c.txt", sep=" ", quoting=2)
    time(lb.read_table, "c.txt", label="quoted, with row names")
    table[: n // 50 + 10].to_excel("d.xlsx", index=False)
    time(lb.read_table, "d.xlsx", label="a workbook of a fiftieth")
    time(lb.genotype_counts, table["call"])


@workload("columns", 5, 1000)
def wide_tables(n, time):
    table = pd.DataFrame(generator().poisson(5, (100, n))).add_prefix("gene")
    time(lb.write_table, table, "a.csv", overwrite=True)
    time(lb.read_table, "a.csv")


@workload("intervals", 100, 50_000)
def tracks(n, time):
    intervals = pd.DataFrame({"chrom": "chr1", "start": 100 * np.arange(n), "end": 100 * np.arange(n) + 50})
    time(lb.write_bed, intervals, "a.bed", overwrite=True)
    time(lb.read_bed, "a.bed")
    time(lb.write_bedgraph, generator().random(n), "a.bedGraph", chrom="chr1", overwrite=True)


def _alignment_formats(time, rows):
    sites = len(rows["s0"])
    lines = "".join(f"{name:<10} {row}\n" for name, row in rows.items())
    blocks = "\n".join(
        "".join(f"{name:<10} {row[i : i + 60]}\n" for name, row in rows.items()) for i in range(0, sites, 60)
    )
    head = f"#NEXUS\nbegin data;\ndimensions ntax={len(rows)} nchar={sites};\nformat datatype=dna gap=-"
    texts = {
        "PHYLIP": f"{len(rows)} {sites}\n{lines}",
        "NEXUS": f"{head};\nmatrix\n{lines};\nend;\n",
        "interleaved NEXUS": f"{head} interleave;\nmatrix\n{blocks};\nend;\n",
        "Clustal": f"CLUSTAL W\n\n{blocks}",
        "Stockholm": f"# STOCKHOLM 1.0\n{blocks}//\n",
    }
    path = fasta_file("a.fasta", rows)
    time(lb.read_fasta, path)
    time(lb.iter_fasta, path)
    time(lb.read_alignment, path, label="FASTA")
    for name, text in texts.items():
        time(lb.read_alignment, text_file("a.txt", text), label=name)
    alignment = time(lb.as_alignment, rows)
    time(lb.write_alignment, alignment, "b.fasta", overwrite=True)
    time(lb.concatenate, {"first": alignment, "second": alignment})
    for method in ("sequences", "frequencies", "variable_sites", "select", "placed"):
        time(getattr(alignment, method))


@workload("sites of 20 taxa", 500, 20_000)
def long_alignments(n, time):
    _alignment_formats(time, family(20, n, "ACGT"))


@workload("taxa of 300 sites", 10, 1000)
def tall_alignments(n, time):
    _alignment_formats(time, family(n, 300, "ACGT"))


@workload("blocks", 10, 2000)
def genome_alignments(n, time):
    row, species = letters(100), ("human", "mouse", "rat", "cow")
    blocks = (
        "a\n" + "".join(f"s {s}.chr1 {120 * i} 100 + {120 * n} {row}\n" for s in species) for i in range(n)
    )
    time(lb.read_maf, text_file("a.maf", "##maf version=1\n" + "\n".join(blocks)))
    time(lb.read_tree_model, lb.example_data("hmrc.mod"), power=0)


@workload("tips", 12, 2000)
def trees(n, time):
    time(lb.read_tree, text_file("a.nwk", newick(n)))
    time(lb.read_trees, text_file("b.nwk", "\n".join(newick(20, seed) for seed in range(n // 10))))
    time(lb.as_tree, newick(n, ladder=True), label="a ladder")
    tree = time(lb.as_tree, newick(n))
    time(lb.write_tree, tree, "a.nex", annotations={"rate": tree.lengths}, overwrite=True)
    for method in ("children", "node_names", "unrooted", "newick"):
        time(getattr(tree, method))
    time(tree.splits, power=1.2)
    time(tree.rooted, "t0")
    time(tree.mrca, "t0", "t1")
    time(tree.select, tree.taxa[::2])
