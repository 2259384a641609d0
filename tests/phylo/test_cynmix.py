"""Two whole studies of MrBayes's cynmix data (Nylander et al. 2004), each by one command, against its peers."""

import re
from pathlib import Path

import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main

CYNMIX = Path("/usr/share/doc/mrbayes/examples/cynmix.nex")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CYNMIX.exists(), reason="needs the examples of Debian's package mrbayes"),
]

# iqtree2 -p genes.nex -B 1000 -seed 1 (version 2.0.7), with GTR+FO+G4 for each of the four genes.
# It stops at -23799.632. This is its value on the same tree with COI's parameters fixed near their higher optimum:
# GTR{0.526,8.13,0.842,7.66,8.18}+F{0.405,0.06,0.067,0.468}+G4{0.208}.
IQTREE_LOG_LIKELIHOOD = -23770.570
IQTREE = """(Ibalia,((((((Synergus,((Barbotinia,Aylax),Iraella)),(((Periclistus,((Synophromorpha,Xestophanes),
(Diastrophus,Gonaspis))),Ceroptres),(Plagiotrochus,(Andricus,(Neuroterus,Biorhiza))))),(Timaspis,(Phanacis_1,
Phanacis_2))),(((Liposthenes_gle,(Liposthenes_ker,(Antistrophus,(Rhodus,(Hedickiana,Neaylax))))),(Isocolus,
Panteliella)),Aulacidea)),Eschatocerus),(Diplolepis,Pediaspis)),(Parnips,Paramblynotus));"""

# MrBayes 3.2.7a, the consensus of two runs of 80,000 generations less a quarter, with coding=variable for the
# morphology, nst=6 for the genes, and rates=gamma and ratepr=variable for all, unlinked. Left alone it stays
# in COI's lower mode, with a tree length of 3.09. So it started at the tree above with lengths of 0.1, and at
# revmat{2}=(0.017,0.333,0.021,0.302,0.287,0.04) pi{2}=(0.409,0.056,0.062,0.473) alpha{2}=(0.2)
# ratemultiplier{all}=(1.193,2.448,0.168,0.243,0.1969).
MRBAYES_TREE_LENGTH = (5.76, 7.19)  # the 95% interval
MRBAYES = """(Eschatocerus,(Diplolepis,Pediaspis)0.99,((((((Barbotinia,Aylax)1.00,Iraella)1.00,((((Periclistus,
((Synophromorpha,Xestophanes)1.00,(Diastrophus,Gonaspis)1.00)1.00)1.00,Ceroptres)0.99,Synergus)1.00,(Plagiotrochus,
(Andricus,(Neuroterus,Biorhiza)1.00)1.00)1.00)0.77)0.93,(Timaspis,Phanacis_2,Phanacis_1)1.00)0.93,
((((Liposthenes_ker,Liposthenes_gle)0.55,(Antistrophus,(Rhodus,(Hedickiana,Neaylax)0.96)0.99)1.00)1.00,
Panteliella)0.80,(Isocolus,Aulacidea)1.00)1.00)1.00,(Parnips,(Paramblynotus,Ibalia)0.57)1.00)1.00);"""


def test_the_search_by_gene_is_as_good_as_iqtree(tmp_path, capsys):
    tree, figure = tmp_path / "genes.nwk", tmp_path / "genes.pdf"
    options = [
        "--part",
        "dna",
        "--partitions",
        "charsets",
        "--substitution",
        "GTR+G4",
        "--outgroup",
        "Ibalia",
    ]
    assert main(["search-tree", str(CYNMIX), str(tree), *options, "--figure", str(figure)]) == 0
    found = float(re.search(r"log-likelihood (-[\d.]+)", capsys.readouterr().out)[1])
    assert found > IQTREE_LOG_LIKELIHOOD - 0.01
    assert (
        lb.robinson_foulds(tree, IQTREE) <= 4
    )  # of 58; the higher optimum favours a slightly different tree
    assert figure.read_bytes().startswith(b"%PDF")


def test_the_posterior_of_morphology_with_dna_has_the_splits_of_mrbayes(tmp_path):
    options = (
        "--partitions charsets --substitution dna=GTR+G4,standard=Mkv+G4 --outgroup Ibalia --skip-evidence"
    )
    options += " --draws 300 --tune 100 --chains 2 --seed 1"
    assert (
        main(["run", "unknown_tree", "--alignment", str(CYNMIX), "--out", str(tmp_path), *options.split()])
        == 0
    )
    ours, theirs = lb.split_probabilities(sorted(tmp_path.glob("*.chain*.trees"))), lb.as_tree(MRBAYES)
    for split, label in zip(theirs.splits()[len(theirs.taxa) :], theirs.labels, strict=False):
        assert ours[split] == pytest.approx(float(label), abs=0.15)  # both runs are short
    for chain in tmp_path.glob("*.chain*.log"):
        assert MRBAYES_TREE_LENGTH[0] < pd.read_table(chain)["tree_length"].mean() < MRBAYES_TREE_LENGTH[1]
    assert len(list(tmp_path.glob("*.consensus.pdf"))) == 1
