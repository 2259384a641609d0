"""Write a file of each result type that has none yet: ``python -m tests.results.make_saved_results``.

The files stand for those that users keep, so one from a released version is never written again.
"""

import dataclasses
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import likebayes_pm as lb
from likebayes_pm.core.result import Result
from likebayes_pm.results.storage.files import FORMAT
from tests.results.saved_values import awkward_values

SAVED = Path(__file__).parent / "saved"
SEEDED = {"random_seed": 1}
PEPTIDES = {"a": "ACDE-F", "b": "ACDEGF", "x/y": "AC-E-W"}
FIRST, SECOND = "HEAGAWGHEE", "PAWHEAE"


@cache
def locus(inbreeding=0):
    return lb.hardy_weinberg([8, 3, 1], inbreeding=inbreeding)


@cache
def comparison():
    models = {"equilibrium": locus(), "F/free": locus("free")}
    return lb.compare(models, draws=100, chains=2, progressbar=False, **SEEDED)


def analysis():
    return comparison().analyses["equilibrium"]


def network():
    return lb.read_network(lb.example_data("pathway.bif"))


def observations():
    return lb.read_table(lb.example_data("pathway.csv")).iloc[:200, :3]


def profile():
    return lb.build_profile(PEPTIDES)


def cpg_model():
    from likebayes_pm.hmm.cpg.model import human_model

    return human_model()


RECIPES = {
    "values": awkward_values,
    "posterior": lambda: analysis().posterior,
    "loo": lambda: analysis().loo,
    "Alignment": lambda: lb.as_alignment({"Mus musculus": "ACGT", "x/y": "AC-N"}),
    "Analysis": analysis,
    "Bootstrap": lambda: lb.bootstrap(analysis().fit, replicates=20, **SEEDED),
    "CladeBayesFactor": lambda: lb.CladeBayesFactor(
        taxa=frozenset("AB"), log=1.5, se=0.1, bound="", prior=0.2, posterior=0.53
    ),
    "TreeFit": lambda: lb.search_tree(
        {"A": "ACGTAC", "B": "ACGTAA", "C": "ACTTCA", "D": "CCTTCA"}, ["JC69", "K80"], bootstrap=5, cores=1
    ),
    "Comparison": comparison,
    "CpGModel": cpg_model,
    "DataSignature": lambda: analysis().data_signature,
    "Diagnostics": lambda: lb.diagnose(analysis().posterior),
    "Evidence": lambda: analysis().evidence,
    "Explanation": lambda: network().most_probable({}),
    "Fit": lambda: analysis().fit,
    "GaussianNetwork": lambda: lb.gaussian_network([("a", "b")], weight=0.5),
    "GibbsQuery": lambda: network().gibbs({}, draws=1000, **SEEDED),
    "GraphPosterior": lambda: lb.graph_posterior(observations()),
    "HardyWeinbergTest": lambda: lb.hardy_weinberg_test([8, 3, 1]),
    "HypothesisTest": lambda: lb.likelihood_ratio_test(
        *(a.fit for a in map(comparison().analyses.get, ["equilibrium", "F/free"]))
    ),
    "LearnedNetwork": lambda: lb.learn_network(observations(), **SEEDED),
    "MixedAlignment": lambda: lb.concatenate(
        {"coi": {"a": "ACGT", "b": "ACTT"}, "wg": lb.as_alignment(PEPTIDES, alphabet="protein")}
    ),
    "Network": network,
    "NetworkQuery": lambda: network().query({}),
    "PairAlignment": lambda: lb.align_pair(FIRST, SECOND),
    "PredictiveCheck": lambda: lb.predictive_check(locus(), analysis().posterior, draws=20, **SEEDED),
    "Profile": profile,
    "ProfileAlignment": lambda: lb.align_to_profile(profile(), {"first": FIRST, "second": SECOND}),
    "ProfileSearch": lambda: lb.search_profile(profile(), {"near": "ACDEF", "far": SECOND}),
    "Provenance": lambda: analysis().fit.provenance,
    "RootToTip": lambda: lb.root_to_tip(
        "((a:0.1,b:0.22):0.1,(c:0.28,d:0.41):0.1);", {"a": 2001.5, "b": 2002.5, "c": 2003.5, "d": 2004.5}
    ),
    "Score": lambda: lb.score(locus(), analysis().fit, [2, 1, 1]),
    "ScoringMatrix": lambda: lb.pssm({"a": "ACGT", "b": "ACGA"}),
    "Tree": lambda: lb.as_tree("('Mus musculus':0.1,A_b:0.2,(x/y:0.3,z:0.4)95:0.5);"),
}


def public_result_types():
    values = (getattr(lb, name) for name in lb.__all__ if name[0].isupper())
    return {value.__name__ for value in values if isinstance(value, type) and issubclass(value, Result)}


def figures(value, place="result"):
    """A short record of each number, label and array in a result, made without the code that saves it."""
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.metadata.get("saved", True)]
        value = {name: getattr(value, name) for name in fields}
    elif isinstance(value, xr.DataTree):
        value = {node.path: node.to_dataset() for node in value.subtree}
    elif isinstance(value, xr.Dataset):
        value = {name: variable.values for name, variable in value.variables.items()}
    elif isinstance(value, pd.DataFrame):
        value = dict(value.items())
    elif isinstance(value, list | tuple) and len(value) <= 20:
        value = dict(enumerate(value))
    if isinstance(value, dict):
        parts = (
            figures(item, f"{place}.{key}") for key, item in value.items() if not isinstance(key, frozenset)
        )
        return {key: figure for part in parts for key, figure in part.items()}
    if isinstance(value, np.ndarray | np.generic | pd.Series | xr.DataArray | float):
        array = np.asarray(value)
        total = f" {np.nansum(array, dtype=float):.10g}" if array.dtype.kind in "biuf" else ""
        return {place: f"{array.shape}{total}"}
    return {place: str(value)[:60]} if isinstance(value, str | int) else {}


def main():
    (folder := SAVED / f"format-{FORMAT}").mkdir(parents=True, exist_ok=True)
    for name, make in RECIPES.items():
        if not (path := folder / f"{name}.nc").exists():
            lb.save(result := make(), path)
            path.with_suffix(".json").write_text(json.dumps(figures(result), indent=0) + "\n")
            print(f"Wrote {path}")
    if lacking := public_result_types() - RECIPES.keys():
        raise SystemExit(f"Add a recipe for {', '.join(sorted(lacking))}.")


if __name__ == "__main__":
    main()
