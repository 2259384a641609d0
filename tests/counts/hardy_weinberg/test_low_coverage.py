"""Genotype likelihoods, in the model and in the scan."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import chi2

import likebayes_pm as lb
from benchmarks.population_genetics import simulated_reads, vcf_text

pytest.importorskip("cyvcf2")


def scan_of(tmp_path, text, **options):
    (tmp_path / "a.vcf").write_text(text)
    return lb.hardy_weinberg_scan(tmp_path / "a.vcf", random_seed=1, **options)


def by_grid(phred):
    """The ML allele frequency, the likelihood-ratio statistic and the log Bayes factor, on fine grids."""
    rows, counts = np.unique(phred, axis=0, return_counts=True)
    p = np.sin(np.linspace(0, np.pi / 2, 4001)) ** 2
    x, share = (v.ravel() for v in np.meshgrid(p[::16], p[::16]))

    def log_likelihood(*probs):
        return np.log(np.column_stack(probs) @ 10 ** (-rows.T / 10)) @ counts

    null = log_likelihood(p**2, 2 * p * (1 - p), (1 - p) ** 2)
    free = log_likelihood((1 - x) * (1 - share), (1 - x) * share, x)
    areas = np.sqrt(x * (1 - x) * share * (1 - share)) * (1 - x)
    lengths = np.sqrt(p * (1 - p))
    log_factor = logsumexp(null, b=lengths / lengths.sum()) - logsumexp(free, b=areas / areas.sum())
    return p[null.argmax()], 2 * (free.max() - null.max()), log_factor


@pytest.mark.parametrize("depth", [1, 4])
def test_the_scan_agrees_with_a_grid(depth, tmp_path):
    freq, inbreeding = np.array([0.0, 0.02, 0.1, 0.5, 0.9, 0.4]), np.array([0, 0, 0.5, -0.8, 0, 1])
    reads = simulated_reads(np.random.default_rng(depth), freq, inbreeding, 150, depth)
    scan = scan_of(tmp_path, "".join(vcf_text(*reads)))
    expected = np.array([by_grid(site) for site in reads[2]]).T
    assert scan["allele_freq"].tolist() == pytest.approx(expected[0], abs=5e-4)  # the grid's spacing
    assert chi2.isf(scan["p_value"], 1) == pytest.approx(expected[1], abs=0.02)
    assert scan["log_bayes_factor"].tolist() == pytest.approx(expected[2], abs=0.1)  # five nodes an axis


@pytest.mark.parametrize("depth", [1, 2, 4, 30])
def test_inbreeding_is_unbiased_and_the_test_holds_its_level(depth, tmp_path):
    rng = np.random.default_rng(depth)
    inbreeding = np.repeat([0, 0.3], 500)
    reads = simulated_reads(rng, rng.uniform(0.1, 0.9, 1000), inbreeding, 400, depth)
    scan = scan_of(tmp_path, "".join(vcf_text(*reads)))
    for truth, rows in scan.groupby(inbreeding):
        assert rows["inbreeding"].mean() == pytest.approx(truth, abs=4 * rows["inbreeding"].sem())
    assert 0.015 < (scan["p_value"][:500] < 0.05).mean() < 0.085  # 3.5 binomial standard errors
    assert lb.hardy_weinberg_departures(scan[:500])["departures"].item() == 0


def test_deep_data_keep_the_results_of_their_calls(tmp_path):
    text = "".join(vcf_text(*simulated_reads(np.random.default_rng(1), np.full(20, 0.3), 0.4, 100, 40)))
    scan, calls = scan_of(tmp_path, text), scan_of(tmp_path, text, likelihoods=False)
    pd.testing.assert_frame_equal(scan[calls.columns], calls)
    assert scan["p_value"].tolist() == calls["exact_p"].tolist()


def test_gl_without_calls_and_populations_give_the_same_results(tmp_path):
    reads = simulated_reads(np.random.default_rng(1), np.full(5, 0.3), 0.2, 60, 2)
    header, records = vcf_text(*reads)
    lines = (
        "1\t5\t.\tA\tG\t.\t.\t.\tGL\t" + "\t".join(",".join(f"{-v / 10 - 1:.1f}" for v in pl) for pl in site)
        for site in reads[2]
    )
    undeclared = "".join(line for line in header.splitlines(True) if "FORMAT=" not in line)
    columns = ["allele_freq", "inbreeding", "p_value", "log_bayes_factor"]
    found = scan_of(tmp_path, undeclared + "\n".join(lines) + "\n")
    np.testing.assert_allclose(found[columns], scan_of(tmp_path, header + records)[columns], atol=1e-6)
    parted = scan_of(tmp_path, header + records, population=["a", "b"] * 30)
    alone = scan_of(tmp_path, "".join(vcf_text(*(part[:, 1::2] for part in reads))))
    np.testing.assert_allclose(parted[columns][1::2], alone[columns])
    on_x = header.replace("ID=1>", "ID=X>") + "".join("X" + line[1:] for line in records.splitlines(True))
    females = scan_of(tmp_path, on_x, sex=["M", "F"] * 30, x_range=(1, 10**6))
    np.testing.assert_allclose(females[columns], alone[columns])


def test_an_allele_that_no_read_supports_changes_nothing(tmp_path):
    header, records = vcf_text(*simulated_reads(np.random.default_rng(1), np.full(3, 0.3), 0.3, 80, 3))
    columns = ["allele_freq", "inbreeding", "p_value"]
    expected = scan_of(tmp_path, header + records)[columns]
    for allele in ("T", "<*>"):
        rows = [line.split("\t") for line in records.splitlines()]
        lines = [
            "\t".join(
                [
                    *row[:4],
                    f"G,{allele}",
                    *row[5:9],
                    *(f + (",0,0,0" if "./." in f else ",250,250,250") for f in row[9:]),
                ]
            )
            for row in rows
        ]
        np.testing.assert_allclose(
            scan_of(tmp_path, header + "\n".join(lines) + "\n")[columns], expected, atol=1e-3
        )


def test_the_model_sums_the_genotypes_out():
    likelihoods = np.random.default_rng(1).random((30, 6)) ** 4
    model = lb.hardy_weinberg(likelihoods, likelihoods="linear", inbreeding="free")

    def by_hand(p, f):
        probs = [
            p[a] * (f + (1 - f) * p[a] if a == b else 2 * (1 - f) * p[b])
            for b in range(3)
            for a in range(b + 1)
        ]
        return np.log(likelihoods @ probs).sum()

    points = [([0.5, 0.3, 0.2], 0.1), ([0.2, 0.3, 0.5], -0.1)]
    found = [lb.log_likelihood(model, allele_freq=p, inbreeding=f) for p, f in points]
    assert found[0] - found[1] == pytest.approx(
        by_hand(*points[0]) - by_hand(*points[1]), abs=1e-5
    )  # float32
    assert model["pattern_probs"].get_value().sum(axis=0) == pytest.approx(1)


@pytest.mark.slow
def test_the_model_agrees_with_the_scan():
    path = lb.example_data("low_coverage.vcf.gz")
    row, site = lb.hardy_weinberg_scan(path).iloc[9], lb.read_genotype_likelihoods(path, "1:10000")
    null, free = (
        lb.fit_ml(lb.hardy_weinberg(site), method="em"),
        lb.fit_ml(lb.hardy_weinberg(site, inbreeding="free")),
    )
    assert null.estimates["allele_freq"][0] == pytest.approx(row["allele_freq"], abs=1e-4)
    assert free.estimates["inbreeding"] == pytest.approx(row["inbreeding"], abs=1e-3)
    assert lb.likelihood_ratio_test(null, free).p_value == pytest.approx(row["p_value"], rel=1e-2)


@pytest.mark.parametrize(
    ("values", "scale", "message"),
    [
        ([[0, 3, 30]], "GL", "check likelihoods="),
        ([[0, 3, 30, 9]], "PL", "4 columns"),
        ([[0, 0, 0]], "PL", "has reads"),
        ([[0, np.nan, 3]], "PL", "empty its row"),
    ],
)
def test_bad_likelihoods_are_refused(values, scale, message):
    with pytest.raises(lb.InputError, match=message):
        lb.hardy_weinberg(values, likelihoods=scale)


def test_likelihoods_are_not_taken_for_counts():
    site = lb.read_genotype_likelihoods(lb.example_data("low_coverage.vcf.gz"), "1:1000")
    with pytest.raises(lb.InputError, match="holds likelihoods"):
        lb.hardy_weinberg_test(site)
