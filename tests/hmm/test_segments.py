"""Segments, paths and plots keep the user's names and positions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import likebayes_pm as lb

CHAIN = {"emission": "poisson", "initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
READS = [40, 2, 3, 2, 41, 39]
BINS = pd.DataFrame(
    {"contig": np.repeat(["chrX", "chr2"], 3), "start": [500, 600, 700, 0, 100, 300], "reads": READS}
)


def depth(table=BINS, **options):
    options = {"by": "contig", "index": "start", "rate": [2, 40]} | options
    return lb.hidden_markov(table, ["loss", "normal"], column="reads", **CHAIN, **options)


def places(model, **options):
    return lb.state_segments(model, **options).iloc[:, :4].to_numpy().tolist()


def test_a_run_ends_with_its_sequence_and_its_last_bin(tmp_path):
    runs = [
        ["chrX", 500, 600, "normal"],
        ["chrX", 600, 800, "loss"],
        ["chr2", 0, 100, "loss"],
        ["chr2", 100, 400, "normal"],
    ]
    assert places(depth()) == runs
    assert places(depth(BINS.iloc[[0, 3, 1, 4, 2, 5]])) == runs
    lb.write_bed(lb.state_segments(depth(), state="loss"), tmp_path / "loss.bed")
    lines = [line.split("\t")[:5] for line in (tmp_path / "loss.bed").read_text().splitlines()]
    assert lines == [["chrX", "600", "800", "loss", "1000"], ["chr2", "0", "100", "loss", "1000"]]


def test_a_lone_chromosome_keeps_its_name_without_being_asked():
    assert places(depth(BINS[:3], by=None), state="loss") == [["chrX", 600, 800, "loss"]]


def test_loo_leaves_out_whole_sequences():
    apart = [lb.log_likelihood(depth(part)) for part in (BINS[:3], BINS[3:])]
    assert sorted(lb.loo(depth(), by="sequence").elpd_i.values) == pytest.approx(sorted(apart))
    assert lb.loo(depth(), by="contig").elpd_i.sel(contig=["chrX", "chr2"]).values == pytest.approx(apart)


@pytest.mark.slow
def test_loo_refits_without_a_sequence_that_decides_the_fit():
    """With one state the model is Poisson, and a gamma prior gives each predictive density exactly."""
    prior = {"rate": pm.Gamma.dist(2, 0.2)}
    tracks = {"a": [2, 4, 3] * 9, "b": [8, 6, None, 7] * 5, "c": [4, 5] * 4}

    def log_evidence(names):
        counts = [count for name in names for count in tracks[name] if count is not None]
        return lb.evidence(lb.poisson(counts, **prior)).log

    model = lb.hidden_markov(tracks, 1, emission="poisson", **prior)
    result = lb.loo(model, by="sequence", random_seed=1, cores=1)
    exact = [log_evidence("abc") - log_evidence(others) for others in ("bc", "ac", "ab")]
    assert result.elpd_i.values == pytest.approx(exact, abs=0.3)  # about three Monte Carlo errors
    assert not result.warning


def test_ends_come_from_the_table_and_follow_new_data():
    targets = BINS.assign(end=BINS["start"] + [10, 20, 30, 40, 50, 60])
    model = depth(targets)
    assert lb.state_segments(model)["end"].tolist() == [510, 730, 40, 360]
    assert places(depth(targets.rename(columns={"end": "stop"}), end="stop")) == places(model)
    lb.set_data(model, targets[3:].assign(contig="chr9"))
    assert places(model) == [["chr9", 0, 40, "loss"], ["chr9", 100, 360, "normal"]]
    with pytest.raises(lb.InputError, match="cannot end before"):
        depth(end="reads")


def test_uneven_positions_are_single_bases_and_label_the_path():
    sites = BINS.assign(start=[11, 25, 90, 7, 300, 1000])
    model = lb.hidden_markov(
        sites,
        emission="poisson",
        column="reads",
        by="contig",
        positions="start",
        rate=[2, 40],
        switch_rates=0.01,
        initial=[0.5, 0.5],
    )
    assert places(model, state=0) == [["chrX", 25, 91, 0], ["chr2", 7, 8, 0]]
    path = lb.viterbi(model).to_dataframe()
    assert path[["contig", "start"]].to_numpy().tolist() == sites[["contig", "start"]].to_numpy().tolist()


def test_dates_stay_dates_and_bare_steps_count_from_zero():
    days = pd.date_range("2020-03-01", periods=6)
    dated = lb.state_segments(lb.hidden_markov(pd.Series(READS, days), rate=[2, 40], **CHAIN), state=0)
    assert dated[["start", "end"]].iloc[0].tolist() == [days[1], days[4]]
    bare = lb.state_segments(lb.hidden_markov(READS, rate=[2, 40], **CHAIN))
    assert bare[["start", "end", "state", "steps"]].to_numpy().tolist() == [
        [0, 1, 1, 1],
        [1, 4, 0, 3],
        [4, 6, 1, 2],
    ]


@pytest.mark.parametrize("seed", range(3))
def test_segments_rebuild_the_path_and_its_probabilities_under_a_posterior(seed):
    rng = np.random.default_rng(seed)
    model = lb.hidden_markov([rng.poisson(rng.choice([2, 8], n)) for n in (1, 20, 13)], **CHAIN)
    rates = np.sort(rng.uniform(1, 9, (1, 5, 2)))
    posterior = xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"rate": (("chain", "draw", "state"), rates)})}
    )
    found, path = lb.state_segments(model, posterior), lb.viterbi(model, posterior).values
    assert np.repeat(found["state"], found["steps"]).tolist() == path.tolist()
    on_path = lb.state_probabilities(model, posterior).values[np.arange(len(path)), path]
    assert found["probability"] @ found["steps"] == pytest.approx(on_path.sum())
    assert (found["lower"] < found["upper"]).all()


def test_one_step_among_many_is_seen_in_the_plot_at_its_position():
    reads = np.full(60_000, 40)
    reads[45_000] = 0
    table = pd.DataFrame(
        {"contig": np.repeat(["a", "b"], 30_000), "start": np.tile(np.arange(30_000) * 100, 2)}
    )
    model = depth(table.assign(reads=reads))
    assert [text.get_text() for text in lb.plot_states(model).axes[-1].get_xticklabels()] == ["a", "b"]
    lanes = lb.plot_states(model, sequence="b").axes[1]
    [mark] = lanes.collections[0].get_paths()
    left, right = mark.get_extents().intervalx
    assert left <= 1_500_000 <= right
    assert np.ptp(lanes.transData.transform([(left, 0), (right, 0)])[:, 0]) > 0.9  # pixels


def test_a_model_with_no_hidden_chain_is_refused():
    with pytest.raises(lb.ModelError, match="needs a hidden chain"):
        lb.state_segments(lb.poisson(READS, rate=3))


def test_a_wide_gap_between_positions_is_left_blank():
    starts = np.append(np.arange(2000), 9000 + np.arange(2000))
    table = pd.DataFrame({"contig": "chr1", "start": starts, "reads": 40})
    for ax in lb.plot_states(depth(table)).axes:
        [blank] = [patch for patch in ax.patches if patch.get_facecolor() == (1, 1, 1, 1)]
        assert 1999 < blank.get_x() < 2050
        assert 8950 < blank.get_x() + blank.get_width() < 9000
