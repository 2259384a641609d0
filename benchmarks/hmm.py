"""Hidden Markov models beside hmmlearn and Stan, on simulated series."""

import json
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd

import likebayes_pm as lb
from benchmarks.harness import MissingPeerError, Row, benchmark, best_time, run, timed
from likebayes_pm._backend.cache_files import cache_directory
from likebayes_pm.core.kernels import short_hash
from likebayes_pm.inference.model.workspace import workspace
from likebayes_pm.markov.forward.hidden_chain import simulate_path

STEPS = 10**6
EMISSIONS = ("categorical", "poisson", "normal")


def simulate(emission: str, states: int, steps: int = STEPS) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A series with overlapping states that last about 20 steps, and its true parameters."""
    rng = np.random.default_rng(states)
    transition = 0.93 * np.eye(states) + 0.07 * rng.dirichlet(np.full(states, 5.0), states)
    truth = {"initial": np.full(states, 1 / states), "transition": transition}
    path = simulate_path(rng, *truth.values(), np.append(-1, np.zeros(steps - 1)))
    levels = np.arange(1.0, states + 1)
    if emission == "poisson":
        return rng.poisson(levels[path] ** 2 + 2), truth | {"rate": levels**2 + 2}
    if emission == "normal":
        return rng.normal(2 * levels[path]), truth | {"mean": 2 * levels, "sd": np.ones(states)}
    probs = 0.7 * rng.dirichlet(np.full(4, 4.0), states) + 0.3 * np.eye(4)[np.arange(states) % 4]
    return (probs.cumsum(axis=1)[path, :3] < rng.random((steps, 1))).sum(axis=1), truth | {
        "symbol_probs": probs
    }


def peer(emission: str, values: dict[str, np.ndarray], **options: Any) -> Any:
    """hmmlearn's model at these values, with its faster implementation and no priors."""
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options |= {"n_components": len(values["initial"]), "implementation": "scaling", "init_params": ""}
    if emission == "poisson":
        model = hmm.PoissonHMM(**options)
        model.lambdas_ = values["rate"][:, None]
    elif emission == "normal":
        model = hmm.GaussianHMM(covars_prior=0, **options)
        model.means_, model.covars_ = values["mean"][:, None], values["sd"][:, None] ** 2
    else:
        model = hmm.CategoricalHMM(n_features=4, **options)
        model.emissionprob_ = values["symbol_probs"]
    model.startprob_, model.transmat_ = values["initial"], values["transition"]
    model._check()
    model.n_features = 4 if emission == "categorical" else 1
    return model


def _gradient(emission: str, states: int) -> Row:
    series, truth = simulate(emission, states)
    target = workspace(lb.hidden_markov(series, states, emission=emission)).target()
    point, theirs = target.layout.vector(truth)[None], peer(emission, truth)
    ours = best_time(lambda: target.evaluate(point), 0.15 if states < 32 else 0)
    seconds = min(
        timed(lambda: theirs._do_estep(series[:, None], None))[1] for _ in range(2 if states < 8 else 1)
    )
    goal = 2 if states == 32 else 10 if emission == "categorical" else 5
    return Row(
        f"Likelihood and gradient, {emission}, {states} states", ours, "hmmlearn E-step", seconds, goal
    )


# The whole compiled log posterior and its gradient, as the sampler calls it.


@benchmark
def gradient_discrete() -> Iterator[Row]:
    return (_gradient(emission, states) for emission in EMISSIONS[:2] for states in (2, 3, 5, 8))


@benchmark
def gradient_normal() -> Iterator[Row]:
    return (_gradient("normal", states) for states in (2, 3, 5, 8))


@benchmark
def many_states() -> Iterator[Row]:
    return (_gradient(emission, 32) for emission in EMISSIONS)


def _varying(emission: str, states: int, steps: int) -> Iterator[Row]:
    """The gradient with an exposure, or a gap, that differs at every step, beside the gradient without."""
    series, truth = simulate("poisson", states, steps)
    if emission == "negative_binomial":
        truth |= {"mean": truth.pop("rate"), "alpha": np.full(states, 20.0)}
    truth["switch_rates"] = truth["transition"][~np.eye(states, dtype=bool)]
    rng = np.random.default_rng(0)

    def seconds(**options: Any) -> float:
        target = workspace(lb.hidden_markov(series, states, emission=emission, **options)).target()
        point = target.layout.vector({name: truth[name] for name in target.layout.names})[None]
        return best_time(lambda: target.evaluate(point), 0.15)

    plain, cases = seconds(), [("exposure", {"exposure": rng.lognormal(0, 0.15, steps)})]
    if emission == "poisson":
        cases.append(("whole-number positions", {"positions": rng.geometric(0.1, steps).cumsum()}))
        cases.append(("real positions", {"positions": rng.exponential(1, steps).cumsum()}))
    for name, options in cases:
        work = f"Gradient with {name}, {emission}, {states} states, {steps:,} steps"
        yield Row(work, seconds(**options), "ours without", plain, 1 / 3)


@benchmark
def exposure_and_positions() -> Iterator[Row]:
    for emission, states, steps in product(("poisson", "negative_binomial"), (3, 5), (30_000, STEPS)):
        yield from _varying(emission, states, steps)


COPY_NUMBER = """
import time
import numpy as np
import likebayes_pm as lb

rng, copies = np.random.default_rng(4), np.full(30_000, 2)
variants = [(2000, 300, 1), (7000, 40, 3), (9000, 15, 0), (14000, 800, 3), (19000, 25, 1), (23000, 100, 4)]
for first, length, number in [*variants, (27000, 10, 1)]:
    copies[first : first + length] = number
exposure = rng.lognormal(0, 0.15, len(copies))
depth = rng.negative_binomial(60, 60 / (60 + copies.clip(0.05) * 50 * exposure))
for _ in range(2):  # the first loads or compiles the kernels
    model = lb.hidden_markov(np.split(depth, 3), 5, emission="negative_binomial", exposure=exposure)
    start = time.process_time()
    fit = lb.fit_ml(model)
print(time.process_time() - start, fit.log_likelihood)
"""
RELEASE = "9738c46"  # 0.2.0


@benchmark
def copy_number() -> Iterator[Row]:
    """The default fit of five states to 30,000 bins, beside release 0.2.0 from this repository's history."""
    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder:
        run(["git", "archive", "-o", Path(folder, "old.tar"), RELEASE, "likebayes_pm"], cwd=root)
        shutil.unpack_archive(Path(folder, "old.tar"), folder, filter="data")
        (ours, reached), (theirs, before) = (
            map(float, run([sys.executable, "-c", COPY_NUMBER], cwd=place).split()[-2:])
            for place in (root, folder)
        )
    note = f"log-likelihood {reached - before:+.4f} on theirs"
    yield Row(
        "ML fit of copy number, 5 states, 30,000 bins", ours, "likebayes_pm 0.2.0", theirs, 10, note=note
    )


def _viterbi(emission: str, states: int) -> Row:
    series, truth = simulate(emission, states)
    model, theirs = lb.hidden_markov(series, states, emission=emission, **truth), peer(emission, truth)
    (log_joint, _), seconds = min(
        (timed(lambda: theirs.decode(series[:, None])) for _ in range(2)), key=lambda r: r[1]
    )
    np.testing.assert_allclose(lb.viterbi(model).attrs["log_joint"], log_joint, rtol=1e-9)
    ours = best_time(lambda: lb.viterbi(model), 0.15)
    return Row(f"Viterbi, {emission}, {states} states", ours, "hmmlearn decode", seconds, 3)


@benchmark
def viterbi() -> Iterator[Row]:
    return (_viterbi(emission, states) for emission in EMISSIONS for states in (2, 4, 8))


def fit_problem(emission: str) -> tuple[np.ndarray, dict[str, np.ndarray], Any]:
    """A series of three states, a start, and hmmlearn's model ready for one run from it.

    The start is halfway between the truth and a model whose states are all alike.
    """
    series, truth = simulate(emission, 3)
    start = {name: (values + values.mean(axis=0)) / 2 for name, values in truth.items()}
    return series, start, peer(emission, start, n_iter=1000, tol=1e-3)


def _fit(emission: str) -> Iterator[Row]:
    series, start, theirs = fit_problem(emission)
    seconds = timed(lambda: theirs.fit(series[:, None]))[1]
    for work, starts in {"from the same start": start, "with our search for starts": None}.items():
        models = [lb.hidden_markov(series, 3, emission=emission) for _ in range(3)]
        runs = [timed(lambda m=model, s=starts: lb.fit_ml(m, starts=s, random_seed=1)) for model in models]
        fit, ours = min(runs, key=lambda run: run[1])
        gain, errors = fit.log_likelihood - theirs.monitor_.history[-1], timed(lambda f=fit: f.std_errors)[1]
        note = f"log-likelihood {gain:+.4f} on theirs; standard errors, if asked for, {errors:.2f} s"
        name = f"hmmlearn, {theirs.monitor_.iter} iterations"
        yield Row(f"ML fit, {emission}, 3 states, {work}", ours, name, seconds, 10, note=note)


@benchmark
def fit() -> Iterator[Row]:
    """Each of ours is the first fit of a new model, and the best of three."""
    for emission in EMISSIONS[1:]:
        yield from _fit(emission)


@benchmark
def symbols_fit() -> Iterator[Row]:
    yield from _fit("categorical")


STAN = """
data { int T; int K; int U; array[U] int distinct; array[T] int which; real scale; }
parameters { simplex[K] initial; array[K] simplex[K] transition; positive_ordered[K] rate; }
model {
  matrix[K, K] moves;
  matrix[K, U] densities;
  for (k in 1:K) {
    moves[k] = transition[k]';
    for (u in 1:U) densities[k, u] = poisson_lpmf(distinct[u] | rate[k]);
  }
  rate ~ exponential(1 / scale);
  target += hmm_marginal(densities[:, which], moves, initial);
}
"""


def stan_program() -> Path:
    """Compile `STAN` once, with CmdStan from $CMDSTAN or from a conda environment on PATH."""
    program = cache_directory() / f"stan_{short_hash(STAN)}"
    program.parent.mkdir(parents=True, exist_ok=True)
    if not program.exists():
        homes = [os.environ.get("CMDSTAN", ""), *(Path(folder, "cmdstan") for folder in os.get_exec_path())]
        home = next((Path(home) for home in homes if home and Path(home, "makefile").exists()), None)
        if home is None or not shutil.which("make"):
            raise MissingPeerError("set CMDSTAN to the folder of CmdStan")
        program.with_suffix(".stan").write_text(STAN)
        compiler = shutil.which("x86_64-conda-linux-gnu-g++") or "c++"  # conda's libraries need its own
        run(
            [
                "make",
                "-C",
                home,
                f"CXX={compiler}",
                "STANCFLAGS=--O1",
                "CXXFLAGS_OPTIM=-DSTAN_NO_RANGE_CHECKS",
                program,
            ]
        )
    return program


def _seconds_a_draw(draws: np.ndarray, seconds: float) -> float:
    return seconds / min(float(az.ess(column[None])) for column in draws.T)


@benchmark
def sampling() -> Iterator[Row]:
    """One chain each. All of our call counts, but only Stan's time after its warm-up."""
    series, truth = simulate("poisson", 3, 10**4)
    distinct, which = np.unique(series, return_inverse=True)
    data = {
        "T": len(series),
        "K": 3,
        "U": len(distinct),
        "distinct": distinct,
        "which": which + 1,
        "scale": series.mean(),
    }
    program = stan_program()
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (("data", data), ("init", truth)):
            Path(folder, f"{name}.json").write_text(json.dumps(values, default=np.ndarray.tolist))
        # Early windows and a low depth limit keep Stan's warm-up short.
        arguments = (
            "sample num_warmup=60 num_samples=250 adapt init_buffer=10 window=10 term_buffer=15 "
            "algorithm=hmc engine=nuts max_depth=5 data file=data.json init=init.json random seed=1"
        )
        printed = run([program, *arguments.split()], cwd=folder)
        seconds = float(re.search(r"([\d.]+) seconds \(Sampling\)", printed)[1])
        theirs = pd.read_csv(Path(folder, "output.csv"), comment="#").filter(regex=r"\.").to_numpy()
    settings = {
        "chains": 1,
        "cores": 1,
        "tune": 300,
        "random_seed": 1,
        "progressbar": False,
        "log_likelihood": False,
    }
    lb.sample(
        lb.hidden_markov(series[:300], 3, emission="poisson"), draws=1000, **settings
    )  # loads the kernels
    result, ours = timed(
        lambda: lb.sample(lb.hidden_markov(series, 3, emission="poisson"), draws=1000, **settings)
    )
    draws = np.column_stack([result["posterior"][name].values.reshape(1000, -1) for name in truth])
    yield Row(
        "An effective draw of the worst parameter, Poisson, 3 states, 10⁴ steps",
        _seconds_a_draw(draws, ours),
        "Stan hmm_marginal",
        _seconds_a_draw(theirs, seconds),
        20,
        note=f"1000 draws in {ours:.2f} s against 250 in {seconds:.1f} s",
    )
