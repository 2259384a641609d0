"""Awkward values to save, and a strict comparison."""

import dataclasses
import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr


def objects(*items):
    return np.fromiter(items, object)


def awkward_posterior():
    draws = np.arange(2 * 6 * 3).reshape(2, 6, 3) / 7
    posterior = xr.Dataset(
        {
            "gene::rate": (("chain", "draw", "gene::taxon"), draws),
            "dN dS ": (("chain", "draw"), draws[..., 0], {"units": "days since 2000-01-01"}),
            "dN dS_": (("chain", "draw"), draws[..., 1], {"scale_factor": 2.0, "_FillValue": 0.0}),
            "present": (("chain", "draw", "split"), draws[..., :2] > 1),
            "edge": (("chain", "draw", "<from, to>"), draws.astype("int8")),
        },
        coords={
            "chain": [0, 1],
            "taxon group": ("gene::taxon", [1, 1, 2]),
            "weight": ("gene::taxon", [0.5, 1, 2]),
            "draw": range(6),
            "gene::taxon": ["x/y", "<script>", "=1+1 é"],
            "split": objects(frozenset("ab"), frozenset("c")),
            "<from, to>": objects(("a", "b"), ("b", 1), ("", None)),
        },
        attrs={"random_seed": 1, "priors": {"p": "Beta(1, 1)"}, "ok": True, "none": None, "one": ["x"]},
    )
    # As SMC leaves them: chains with equal and with different numbers of stages.
    stats = xr.Dataset(
        {
            "beta": (("chain", "stage"), np.array([[0.5, 1], [0.25, 1]], dtype=object)),
            "log_marginal_likelihood": ("chain", objects([np.nan, np.float64(-6.2)], [np.nan, np.nan, -6.1])),
        }
    )
    return xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs={"big": 2**100}), "posterior": posterior, "sample_stats": stats}
    )


def awkward_values():
    table = pd.DataFrame(
        {
            "name": ["=1+1", None, "NA"],
            "p": [0.1, np.nan, -np.inf],
            ("a", 1): [1, 2, 3],
            "ok": [True, False, True],
            "maybe": pd.array([True, None, False]),
            "count": pd.array([1, None, 2**62]),
            "kind": pd.Categorical(["b", "a", None], ["b", "a"], ordered=True),
            "mixed": objects("a", 1, frozenset({2})),
            "when": pd.to_datetime(["2020-01-02", None, "1900-01-01"]),
        },
        index=pd.MultiIndex.from_tuples([("g/1", 0), ("g/1", 1), ("h", 0)], names=["gene", None]),
    )
    table.attrs["left out"] = {"half calls": 3}
    grid = xr.DataArray(np.eye(2), {"a": ["x", "y"], "b": [0.5, 1.5]}, ("a", "b"))
    return {
        "plain": [None, True, 2**80, 0.1 + 0.2, float("nan"), -float("inf"), "a\0\ud800", b"\xff", range(3)],
        "collections": {("a", 1): {frozenset({"x", "y"})}, 1: [(), {}], "type": {"type": "array"}},
        "others": [Path("a/b.csv"), datetime.date(2020, 1, 2), pd.Timestamp("2020-01-02 03:04"), pd.NA],
        "scalars": [
            np.float32(0.1),
            np.float64(0.1),
            np.int8(-3),
            np.bool_(True),
            np.str_("é"),
            np.array(1.5),
        ],
        "arrays": [
            np.zeros((0, 3)),
            np.array([1j]),
            np.array([["a", ""]]),
            np.array([b"a"]),
            objects([1], [2]),
        ],
        "large arrays": [np.arange(5000).reshape(50, 100).T, np.arange(3000) % 3 == 0, np.full(2500, np.nan)],
        "table": table,
        "empty tables": [pd.DataFrame(), table.iloc[:0], table.iloc[:, :0]],
        "repeated columns": pd.DataFrame([[1, 2.5, "x"]], columns=["a", "a", "a"]),
        "splits": pd.Series([0.9, 0.1], [frozenset({"x/y", "b"}), frozenset({"c"})], name="probability"),
        "data arrays": [grid, grid.a, grid.stack(pair=("a", "b")), grid[0, 0].rename("x/y"), grid[:0]],
        "dataset": xr.Dataset(
            {
                "when": ("t", pd.to_datetime(["2020-01-02"])),
                "text": "a\0",
                "dN/dS": ("a/b", [1]),
                "dN_dS": "a",
            }
        ),
        "posterior": awkward_posterior(),
        "nested tree": {
            "a": xr.DataTree.from_dict(
                {"/": xr.Dataset(coords={"x?": [1]}), "b/c": grid.to_dataset(name="v")}
            )
        },
    }


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, xr.DataTree):
        assert_same(dict(found.children), dict(expected.children))
        assert_same(found.to_dataset(), expected.to_dataset())
    elif isinstance(expected, xr.Dataset):
        assert list(found.data_vars) == list(expected.data_vars)
        assert set(found.coords) == set(expected.coords)
        assert set(found.indexes) == set(expected.indexes)
        assert_same(found.attrs, expected.attrs)
        for name, variable in expected.variables.items():
            assert found[name].dims == variable.dims
            assert_same([found[name].values, found[name].attrs], [variable.values, variable.attrs])
    elif isinstance(expected, xr.DataArray):
        assert found.name == expected.name
        assert_same(found.to_dataset(name="_"), expected.to_dataset(name="_"))
    elif isinstance(expected, pd.DataFrame | pd.Series):
        check = pd.testing.assert_frame_equal if expected.ndim == 2 else pd.testing.assert_series_equal
        check(found, expected, check_exact=True)
        assert_same(found.attrs, expected.attrs)
    elif isinstance(expected, np.ndarray | np.generic | float):
        found, expected = np.asarray(found), np.asarray(expected)
        assert found.shape == expected.shape
        assert found.dtype == expected.dtype or found.dtype.kind == expected.dtype.kind == "U"
        if expected.dtype == object:
            assert_same(found.ravel().tolist(), expected.ravel().tolist())
        else:
            np.testing.assert_array_equal(found, expected)
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            if field.metadata.get("saved", True):
                assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found is expected or found == expected
