"""CpG islands: exact decoding in blocks, real files, training, and accuracy on annotated DNA."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import likebayes_pm as lb
from benchmarks import cpg as annotated
from likebayes_pm.cli.commands.cpg_islands import command
from likebayes_pm.hmm.cpg.islands import _runs_above, island_probabilities
from likebayes_pm.hmm.cpg.model import human_model, kmer_rows
from likebayes_pm.markov.forward.hidden_chain import HiddenChain


def dna(seed, length, island=False):
    """Independent G+C-rich bases for an island; for background, A+T-rich with most CpGs mutated."""
    rng = np.random.default_rng(seed)
    bases = "".join(
        rng.choice(list("ACGT"), length, p=[0.16, 0.34, 0.34, 0.16] if island else [0.28, 0.22, 0.22, 0.28])
    )
    return bases if island else bases.replace("CG", "TG").replace("AATG", "AACG")


PLANTED = dna(0, 5000) + dna(1, 1000, island=True) + dna(2, 5000)


def islands(source, **options):
    return lb.cpg_islands(source, progressbar=False, **options)


def test_a_planted_island_is_found_and_described():
    [found] = islands(PLANTED).itertuples()
    bases = PLANTED[found.start : found.end]
    assert (found.start, found.end) == pytest.approx((5000, 6000), abs=60)
    assert bases[:2] == bases[-2:] == "CG"
    assert (found.cpg, found.gc) == (bases.count("CG"), (bases.count("C") + bases.count("G")) / len(bases))
    assert 0.9 < found.probability <= 1
    assert islands(PLANTED, min_length=2000).empty


@pytest.mark.parametrize("block", [101, 5500, 10_999])
def test_blocks_change_nothing(block):
    model = human_model()
    rows = kmer_rows(PLANTED, 0, len(PLANTED), model.order)
    whole = HiddenChain(model.initial, model.transition, model.log_emission(), rows).smoothed()[:, -1]
    done = []
    blocks = list(island_probabilities(PLANTED, model, advance=done.append, block=block))
    np.testing.assert_allclose(np.concatenate([part for _, part in blocks]), whole, rtol=1e-9)
    assert sum(done) == pytest.approx(len(PLANTED))
    joined, unbroken = (
        [(start, len(p)) for start, p in _runs_above(iter(b), 0.5)] for b in (blocks, [(0, whole)])
    )
    assert joined == unbroken


def test_a_gap_is_never_an_island_but_a_stray_n_does_not_split_one():
    found = islands(PLANTED[:5500] + "N" * 150_000 + PLANTED[5500:])
    assert len(found) == 2
    assert found["end"][0] <= 5500
    assert found["start"][1] >= 155_500
    assert len(islands(PLANTED[:5500] + "NR" + PLANTED[5500:])) == 1


def test_records_case_and_compression(tmp_path, capsys):
    text = f">a one\r\n{PLANTED}\r\n\r\n>empty\r\n>gap\r\nNNNN\r\n>b\r\n{PLANTED.lower()}\r\n"
    (tmp_path / "x.fa.gz").write_bytes(gzip.compress(text.encode()))
    found = islands(tmp_path / "x.fa.gz")
    pd.testing.assert_frame_equal(found, islands({"a": PLANTED, "b": PLANTED}))
    assert islands(str(tmp_path / "x.fa.gz"), skip_masked=True)["chrom"].tolist() == ["a"]
    command(tmp_path / "x.fa.gz", tmp_path / "x.bed")
    pd.testing.assert_frame_equal(lb.read_bed(tmp_path / "x.bed"), found[["chrom", "start", "end"]])
    command(tmp_path / "x.fa.gz")
    assert capsys.readouterr().out == (tmp_path / "x.bed").read_text()
    with pytest.raises(lb.InputError, match="already exists"):
        command(tmp_path / "x.fa.gz", tmp_path / "x.bed")
    figure = lb.plot_track(found, chrom="b", sequence=PLANTED)
    assert [(bar.get_x(), bar.get_height()) for bar in figure.axes[1].patches] == [
        (found.start[1], found.probability[1])
    ]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"p": "ACGTMKLE"}, {}, "'L' at position 7"),
        ("absent.fa", {}, "Cannot read absent.fa"),
        (PLANTED, {"threshold": 50}, "threshold is 50"),
        (7, {}, "fasta is 7"),
    ],
    ids=["protein", "path", "threshold", "type"],
)
def test_bad_input_is_refused(source, options, message):
    with pytest.raises(lb.InputError, match=message):
        islands(source, **options)


def test_memory_does_not_grow_with_the_chromosome():
    islands(PLANTED)
    peaks = []
    for copies in (60, 600):
        sequence = (dna(0, 10_000) + PLANTED[4900:6100]) * copies
        tracemalloc.start()
        assert len(islands({"chr": sequence})) == copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_training_learns_another_kind_of_island(tmp_path):
    swap = str.maketrans("ACGT", "CATG")  # so that what marks an island is AT
    places = pd.DataFrame({"chrom": "x", "start": 5000 + 11_000 * np.arange(5)}).assign(
        end=lambda t: t.start + 1000
    )
    lb.save(lb.train_cpg_model({"x": PLANTED.translate(swap) * 5}, places), tmp_path / "model.nc")
    other = (dna(7, 3000) + dna(8, 800, island=True) + dna(9, 3000)).translate(swap)
    [(_, probability)] = island_probabilities(other, lb.load(tmp_path / "model.nc"))
    assert ((probability > 0.5) == (abs(np.arange(6800) - 3400) < 400)).mean() > 0.98
    with pytest.raises(lb.InputError, match="names must match"):
        lb.train_cpg_model({"y": PLANTED}, places)


def test_held_out_accuracy_beats_emboss(shared):
    name, bases, truth = annotated.annotated()
    # newcpgreport scores 0.672 on these bases, and 0.63 on the whole contig; benchmarks/cpg.py runs it.
    assert annotated.held_out_scores(islands({name: bases}), truth)[0] > 0.75


def test_the_bundled_model_is_what_training_gives(shared):
    trained, bundled = annotated.trained(), human_model()
    for name in ("initial", "transition", "base_probs"):
        np.testing.assert_allclose(getattr(trained, name), getattr(bundled, name), rtol=1e-4)


def test_the_textbook_tables_score_as_recorded(reference, shared):
    given, expect = (
        reference("hmm", "chr21_cpg8_fixed")["given"],
        reference("hmm", "chr21_cpg_vs_ucsc")["expect"],
    )
    _, bases, truth = annotated.annotated()
    chain = {
        "initial": given["initial"],
        "transition": given["transition"],
        "symbol_probs": given["emission"],
    }
    model, true = lb.hidden_markov(bases, 8, emission="categorical", **chain), np.zeros(len(bases), bool)
    for start, end in zip(truth["start"], truth["end"], strict=True):
        true[start:end] = True
    calls = {
        "viterbi": lb.viterbi(model).values >= 4,
        "posterior_above_half": lb.state_probabilities(model).values[:, 4:].sum(1) > 0.5,
    }
    for name, called in calls.items():
        found = (called & true).sum() / true.sum(), (called & true).sum() / called.sum()
        assert found == pytest.approx(
            (expect[name]["base_recall"], expect[name]["base_precision"]), abs=0.001
        )
        assert np.count_nonzero(np.diff(called, prepend=False) & called) == pytest.approx(
            expect[name]["calls"], abs=1
        )


def test_a_track_alone_goes_on_the_users_axes():
    intervals, ax = pd.DataFrame({"chrom": ["a"], "start": [2], "end": [6]}), Figure().subplots()
    assert lb.plot_track(intervals, ax=ax) is ax.figure
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(2, 4)]
    with pytest.raises(lb.InputError, match="two panels"):
        lb.plot_track(intervals, sequence="ACGTACGT", ax=ax)
