"""Saving and loading when the disk is full, the file is damaged, or someone else has it open."""

import resource
from contextlib import contextmanager

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import likebayes_pm as lb

DRAWS = np.random.default_rng(1).normal(size=(2, 1500, 2))
TABLE = pd.DataFrame(DRAWS[0], columns=["a", "b"])


def posterior():
    group = xr.Dataset({"x": (("chain", "draw", "gene"), DRAWS), "y": 2.5}, {"gene": ["abc", "def"]})
    return xr.DataTree.from_dict({"posterior": group})


@contextmanager
def room_for(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize(
    ("name", "write", "value"),
    [
        ("a.nc", lb.save, posterior()),
        ("a.nc", lb.save, {"plain": "values"}),
        ("a.csv", lb.write_table, TABLE),
        ("a.csv.gz", lb.write_table, TABLE),
        ("a.csv.xz", lb.write_table, TABLE),
        ("a.fasta", lb.write_alignment, {"a": "ACGT" * 100, "b": "ACGA" * 100}),
        ("a.nwk", lb.write_tree, f"({'a' * 200}:1,b:2);"),
    ],
)
def test_a_write_without_room_is_one_error_and_keeps_the_old_file(tmp_path, name, write, value):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(lb.InputError, match=f"Cannot write {path}: File too large"), room_for(100):
        write(value, path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("value", [posterior(), TABLE.head(), {"log": -6.19}], ids=["draws", "table", "dict"])
def test_damage_anywhere_in_a_file_is_refused(tmp_path, value):
    whole = (path := lb.save(value, tmp_path / "a.nc")).read_bytes()
    versions = [whole[:-4096].ljust(len(whole), b"\0")]
    for start in range(0, len(whole), 1024):
        versions.append(whole[:start] + bytes(len(whole[start : start + 4096])) + whole[start + 4096 :])
    for place in np.random.default_rng(2).integers(48, len(whole), 50):
        versions.append(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    for damaged in set(versions) - {whole}:
        path.write_bytes(damaged)
        with pytest.raises(lb.InputError, match=r"damaged|not a saved result"):
            lb.load(path)


def test_a_file_loads_and_is_replaced_while_arviz_holds_it(tmp_path):
    path = lb.save(posterior(), tmp_path / "a.nc")
    with az.from_netcdf(path) as held:
        assert (lb.load(path).posterior.x == DRAWS).all()
        assert lb.load(lb.save(1, path, overwrite=True)) == 1
        assert (held.posterior.x == DRAWS).all()


def test_a_group_added_in_place_loads(tmp_path):
    path = lb.save(posterior(), tmp_path / "a.nc")
    xr.Dataset({"z": 1.5}).to_netcdf(path, "a", group="extra", engine="h5netcdf")
    assert lb.load(path).extra.z == 1.5


def test_a_compressed_result_loads(tmp_path):
    assert lb.load(lb.save(TABLE, tmp_path / "a.nc.gz")).equals(TABLE)
