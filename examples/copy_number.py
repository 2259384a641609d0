"""Copy number from read depth to a BED file, on simulated bins of 1 kb along three chromosomes."""

import numpy as np
import pandas as pd

import likebayes_pm as lb

rng = np.random.default_rng(1)
copies = np.full(30_000, 2)
for first, length, number in [
    (2000, 300, 1),
    (9000, 8, 0),
    (14_000, 600, 3),
    (23_000, 60, 4),
    (27_000, 12, 1),
]:
    copies[first : first + length] = number
expected = rng.lognormal(0, 0.15, len(copies))  # the relative depth that GC content predicts
bins = pd.DataFrame(
    {
        "chrom": np.repeat(["chr1", "chr2", "chr3"], 10_000),
        "start": np.tile(np.arange(10_000) * 1000, 3),
        "depth": rng.negative_binomial(60, 60 / (60 + 50 * copies.clip(0.05) * expected)),
        "expected": expected,
    }
)

model = lb.hidden_markov(
    bins,
    ["CN0", "CN1", "CN2", "CN3", "CN4"],
    emission="negative_binomial",
    column="depth",
    by="chrom",
    index="start",
    exposure="expected",
)
fit = lb.fit_ml(model)
print(fit.estimates["mean"].to_series().round(1))

variants = lb.state_segments(model, fit, ["CN0", "CN1", "CN3", "CN4"]).drop(columns=["lower", "upper"])
print(variants.round(3))
lb.write_bed(variants, "copy_number.bed", overwrite=True)
lb.plot_states(model, fit).savefig("copy_number.png")
