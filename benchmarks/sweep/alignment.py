"""Pair and profile HMMs."""

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import AMINO_ACIDS, SEEDED, SHORT_RUN, build_and_fit, family, letters


@workload("residues", 40, 200)
def one_pair(n, time):
    x, y = family(2, n, gap="").values()
    aligned = time(lb.align_pair, x, y, power=2)
    time(lb.align_pair, x, y, mode="local", method="viterbi", label="local Viterbi", power=2)
    time(aligned.sample, 10, power=2, **SEEDED)
    time(aligned.write, "a.fasta", overwrite=True)
    time(lb.plot_dots, aligned, power=2)
    model, fit = build_and_fit(time, lb.pair_hmm, x, y, power=2)
    time(lb.state_probabilities, model, fit, power=2)


@workload("pairs of 100", 1, 20)
def many_pairs(n, time):
    sequences = list(family(2 * n, 100, "ACGT", gap="").values())
    model, fit = build_and_fit(time, lb.pair_hmm, list(zip(sequences[::2], sequences[1::2], strict=True)))
    time(lb.predict, model, fit, draws=20, **SEEDED)


def _profiles(time, count, length, power):
    """``power`` is that of the calls which align every sequence to the profile."""
    rows, unaligned = family(count, length), family(count, length, gap="")
    profile = time(lb.build_profile, rows)
    time(lb.write_profile, profile, "a.hmm", overwrite=True)
    time(lb.read_profile, "a.hmm")
    time(lb.read_profiles, "a.hmm")
    time(lb.plot_logo, profile, last=30, power=0)
    time(lb.search_profile, profile, unaligned, power=power)
    aligned = time(lb.align_to_profile, profile, unaligned, power=power)
    time(aligned.write, "a.sto", overwrite=True)
    time(lb.train_profile, unaligned, starts=1, max_iterations=10, power=power)
    model, fit = build_and_fit(time, lb.profile_hmm, rows)
    time(lb.evidence, model)
    time(lb.sample, model, **SHORT_RUN)
    time(lb.fitted_profile, model, fit)


@workload("sequences of 100", 5, 100)
def deep_profiles(n, time):
    _profiles(time, n, 100, 1)


@workload("positions of 10 sequences", 40, 150)
def long_profiles(n, time):
    _profiles(time, 10, n, 2)


@workload("residues searched", 1000, 300_000)
def searches(n, time):
    profile, target = lb.build_profile(family(5, 100)), letters(n, AMINO_ACIDS)
    time(lb.search_profile, profile, {f"s{i}": target[i : i + 300] for i in range(0, n, 300)})
    time(lb.search_profile, profile, {"long": target + profile.consensus}, label="one sequence")
    matrix = time(lb.pssm, family(n // 100, 10, "ACGT", gap="A"), label="a hundredth as many sites")
    time(matrix.scan, {"chr1": letters(n)})
