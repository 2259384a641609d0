"""Every kind of value comes back from a file as it went in, and no file is ever lost."""

import dataclasses
import json

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import likebayes_pm as lb
from likebayes_pm.core.result import Result, live_field
from likebayes_pm.results.storage.files import load, save
from tests.results.saved_values import assert_same, awkward_posterior, awkward_values

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.nc"


@pytest.mark.parametrize("name", awkward_values())
def test_a_value_survives(name, path):
    value = awkward_values()[name]
    assert_same(load(save(value, path)), value)
    assert isinstance(az.from_netcdf(path), xr.DataTree)


labels = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=20)
@given(
    st.lists(st.text(max_size=5), min_size=3, max_size=3, unique=True), st.lists(labels, unique=True), labels
)
def test_any_names_and_labels_survive(tmp_path_factory, names, coordinate, attribute):
    variable, dim, key = names
    index = np.fromiter(coordinate, object)
    dataset = xr.Dataset({variable: ([dim], np.arange(len(index)), {key: attribute})}, {dim: ([dim], index)})
    value = {attribute: dataset, "series": pd.Series(0.5, pd.Index(index, tupleize_cols=False), name=key)}
    assert_same(load(save(value, tmp_path_factory.mktemp("any") / "value.nc")), value)


def test_arviz_reads_a_saved_posterior(path):
    posterior = awkward_posterior()
    with az.from_netcdf(save(posterior, path)) as opened:
        assert list(opened.children) == list(posterior.children)
        assert opened.posterior.attrs["random_seed"] == 1
        found = az.summary(opened, var_names="gene::rate", kind="stats", round_to="none")
    assert found["mean"].tolist() == pytest.approx(
        posterior.posterior["gene::rate"].mean(["chain", "draw"]).values
    )


def test_a_file_changed_with_arviz_loads_as_changed(path, tmp_path):
    opened = xr.load_datatree(save(awkward_posterior(), path))
    opened["extra"] = xr.Dataset({"x": 1.5})
    opened["posterior"] = opened.posterior.to_dataset().isel(draw=[0, 1], split=[1, 0])
    opened.to_netcdf(tmp_path / "changed.nc")
    changed = load(tmp_path / "changed.nc")
    assert changed.extra.x == 1.5
    assert changed.posterior["dN dS "].shape == (2, 2)
    assert changed.posterior.split.values.tolist() == ["c", "a b"]


def test_a_plain_arviz_file_loads(path):
    posterior = az.from_dict({"posterior": {"x": np.ones((2, 5))}})
    posterior.to_netcdf(path)
    assert load(path).equals(posterior)


def test_loo_survives_and_still_compares(path):
    rng = np.random.default_rng(1)
    groups = {"posterior": {"x": rng.normal(size=(2, 400))}}
    groups["log_likelihood"] = {"y": rng.normal(-1, 0.1, size=(2, 400, 120))}
    loo = az.loo(az.from_dict(groups), pointwise=True)
    loaded = load(save(loo, path))
    assert_same(loaded, loo)
    assert str(loaded) == str(loo)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Toy(Result):
    posterior: object = None
    part: object = None
    lazy: dict = dataclasses.field(default_factory=dict)
    model: object = live_field()

    def settle(self):
        if self.model is not None:
            self.lazy["model"] = self.model


@pytest.fixture
def _public_toy(monkeypatch):
    monkeypatch.setitem(vars(lb), "Toy", Toy)


@pytest.mark.usefixtures("_public_toy")
def test_a_result_is_settled_and_takes_its_model_back(path):
    save(Toy(posterior=awkward_posterior(), part=Toy(model="inner"), model="outer"), path)
    bare, whole = load(path), load(path, model="again")
    assert (bare.model, bare.lazy, bare.part.lazy) == (None, {"model": "outer"}, {"model": "inner"})
    assert (whole.model, whole.part.model) == ("again", "again")
    assert_same(bare.posterior, awkward_posterior())
    assert "gene::rate" in xr.load_datatree(path).posterior


@pytest.mark.usefixtures("_public_toy")
def test_named_results_take_their_own_models(path):
    loaded = load(save({"a": Toy(), "b": Toy()}, path), model={"b": "second"})
    assert (loaded["a"].model, loaded["b"].model) == (None, "second")


def test_code_is_refused_and_nothing_is_written(path):
    with pytest.raises(lb.InputError, match=r"result\.fits\.1, which is a function"):
        save({"fits": [1, lambda: 2]}, path)
    with pytest.raises(lb.InputError, match="which is a Toy"):
        save(Toy(), path)
    assert not list(path.parent.iterdir())


def test_a_file_is_replaced_only_when_asked(path):
    save(1, path)
    with pytest.raises(lb.InputError, match="already exists"):
        save(2, path)
    assert load(path) == 1
    assert load(save(2, path, overwrite=True)) == 2


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("likebayes_format", 2, "format 2.*Upgrade"),
        (
            "likebayes_content",
            json.dumps({"type": "result", "class": "Novel", "fields": {}}),
            "Novel.*Upgrade",
        ),
        (
            "likebayes_content",
            json.dumps({"type": "result", "class": "read_table", "fields": {}}),
            "not know",
        ),
        ("likebayes_content", "{", "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_explained(path, attribute, value, message):
    with h5py.File(save(1, path), "r+") as file:
        file.attrs[attribute] = value
    with pytest.raises(lb.InputError, match=message):
        load(path)


def test_other_files_are_refused(path):
    with pytest.raises(lb.InputError, match="No such file"):
        load(path)
    whole = save(awkward_posterior(), path).read_bytes()
    for content in (b"", b"a,b\n1,2\n", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(lb.InputError, match="not a saved result"):
            load(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_smc_survives(path):
    import pymc as pm

    with pm.Model():
        pm.Multinomial("n", 100, pm.Dirichlet("p", np.ones(3)), observed=[81, 18, 1])
        posterior = pm.sample_smc(200, chains=4, cores=1, random_seed=1, progressbar=False)
    assert_same(load(save(posterior, path)), posterior)
