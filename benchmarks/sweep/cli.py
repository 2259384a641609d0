"""The commands, each as a whole process."""

import numpy as np

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import evolved, family, fasta_file, generator, genome, text_file, vcf_file


@workload("counts", 100, 2000)
def catalogue(n, time):
    np.savetxt("a.csv", generator().negative_binomial(3, 0.3, n), "%d", header="count", comments="")
    time.command("list", power=0)
    time.command("run poisson --counts a.csv --seed 1 --cores 1 --out results", label="poisson")
    time.command("report results a.md")
    for i, (a, b, c) in enumerate(generator().multinomial(100, [0.6, 0.3, 0.1], n // 100)):
        text_file(f"locus{i}.csv", f"genotype,count\nAA,{a}\nAa,{b}\naa,{c}\n")
    time.command("batch hardy_weinberg locus*.csv --cores 1 --out b.csv", label="a locus to 100 counts")


@workload("bases", 10_000, 1_000_000)
def genomes(n, time):
    fasta_file("a.fasta", {"chr1": genome(n)[0]})
    time.command("cpg-islands a.fasta a.bed")
    vcf_file("a.vcf", n // 100, 200)
    time.command("hardy-weinberg-scan a.vcf --out a.tsv", label="a variant to 100 bases")
    rows = lb.read_fasta(lb.example_data("hmrc.fasta"))
    fasta_file("b.fasta", {name: (row * (n // len(row) + 1))[: n // 100 + 500] for name, row in rows.items()})
    text_file("a.mod", lb.example_data("hmrc.mod").read_text())
    time.command("conserved b.fasta b --neutral a.mod --random-seed 1", label="a site to 100 bases")


@workload("taxa of 500 sites", 6, 15)
def trees(n, time):
    fasta_file("a.fasta", evolved(n, 500)[0].sequences())
    time.command("search-tree a.fasta a.nwk --substitution HKY85", power=2)
    text_file("a.trees", (evolved(n, 500)[1].newick() + "\n") * 1000)
    time.command("summarise-trees a.trees --out b.nwk", label="1,000 trees")


@workload("sequences", 10, 200)
def proteins(n, time):
    fasta_file("aligned.fasta", family(n, 150))
    fasta_file("unaligned.fasta", family(n, 150, gap=""))
    fasta_file("pair.fasta", family(2, n + 20, gap=""))
    time.command("align-pair pair.fasta", label="as many residues", power=2)
    time.command("build-profile aligned.fasta a.hmm")
    time.command("search-profile a.hmm unaligned.fasta")
    time.command("align-to-profile a.hmm unaligned.fasta a.sto")
