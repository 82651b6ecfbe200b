from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import arviz
import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import BaseEstimator

from preshape import InputError
from preshape.estimators.saving import Saveable, load
from preshape.inference import Repeat, Schedule, individuals_by_hmc, run_chain
from preshape.io import Dataset
from preshape.models import CovariancePrior
from preshape.serialization import FORMAT_VERSION, read_state, write_state


class Model(Saveable, BaseEstimator):
    inner_: Model
    table_: xr.Dataset

    def __init__(self, block=None):
        self.block = block

    def fit(self):
        draws = np.random.default_rng(0).normal(size=(2, 50, 3))
        posterior = xr.Dataset(
            {"mean": (("chain", "draw", "group"), draws), "count": ((), 3)},
            coords={"chain": [0, 1], "draw": np.arange(50), "group": ["a", "é", "=1"], "size": ("group", [1, 2, 3])},
            attrs={"settings": {"upright": True}},
        )
        stats = xr.Dataset({"diverging": (("chain", "draw"), draws[..., 0] > 1)})
        self.posterior_ = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})
        return self


@dataclass(frozen=True, slots=True)
class Jitter:
    width: float

    def __call__(self, key, state, context):
        return state, {}


@dataclass(frozen=True)
class Scaled:
    scale: float

    def __post_init__(self):
        object.__setattr__(self, "inverse", 1 / self.scale)


class Counter:
    def __init__(self, count):
        self.__count = count

    def get_count(self):
        return self.__count


class Moments(NamedTuple):
    mean: float
    count: int


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nc"


def round_trip(path, value, parts=()):
    write_state(path, value)
    return read_state(path, parts)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**80, 0.1, -0.0, float("nan"), float("-inf"), "é\0", 1j, Path("a/b"), range(2, 9, 3)],
        {1: (2, [3]), ("a", None): {4}, "list": ["list"]},
        [np.float32(0.1), np.int8(3), np.bool_(True), np.str_("a"), np.str_(""), np.float64(2)],
        Schedule((Repeat(individuals_by_hmc, 3), partial(individuals_by_hmc))),
    ],
)
def test_data_and_registered_blocks_keep_their_types(path, value):
    assert repr(round_trip(path, value)) == repr(value)


def test_arrays_are_exact_and_writable(path):
    rng = np.random.default_rng(0)
    arrays = [
        np.array([True, False, True]),
        rng.normal(size=(3, 4)).T,
        rng.normal(size=3).astype(np.float16) * 1j,
        np.array(["a", "long é"]),
        np.array([["a", None], [1, "b"]], dtype=object),
        np.empty((0, 3)),
        np.array(2.5),
        *(rng.normal(size=(n, 2)) for n in rng.integers(1, 50, 10_000)),
    ]
    for expected, actual in zip(arrays, round_trip(path, arrays), strict=True):
        assert (actual.dtype, actual.shape, actual.tolist()) == (expected.dtype, expected.shape, expected.tolist())
        assert actual.flags.writeable


def test_jax_arrays_become_numpy_and_keys_stay_keys(path):
    array, key = round_trip(path, (jax.numpy.arange(3), jax.random.key(5)))
    assert type(array) is np.ndarray and array.tolist() == [0, 1, 2]
    assert key == jax.random.key(5)


def test_random_generators_keep_their_state(path):
    legacy, modern = np.random.RandomState(1), np.random.default_rng(1)
    legacy.normal(), modern.normal(), modern.spawn(1)
    legacy_loaded, modern_loaded = round_trip(path, (legacy, modern))
    assert legacy_loaded.normal(size=3).tolist() == legacy.normal(size=3).tolist()
    assert modern_loaded.normal() == modern.normal()
    assert modern_loaded.spawn(1)[0].normal() == modern.spawn(1)[0].normal()


def test_tables_keep_their_types(path):
    frame = pd.DataFrame(
        {
            "site": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
            "name": ["x", None, "z"],
            "mixed": pd.Series(["x", 1, pd.NA], dtype=object),
            "text": pd.Series(["x", "y", "z"], dtype=object),
            "count": pd.array([1, None, 3], dtype="Int64"),
            "day": pd.to_datetime(["2020-01-01", None, "2020-01-03"]),
            7: np.float32([0.1, np.nan, 2]),
        }
    ).set_axis(pd.Index(["s", "s", "t"], name="id"))
    frames = [frame, frame.set_index(["name", "count"]), pd.DataFrame(), pd.DataFrame(index=range(3))]
    data, series, *loaded = round_trip(path, [Dataset([np.eye(2)] * 3, list("abc"), None, frame), frame[7], *frames])
    for expected, actual in zip([frame, *frames], [data.covariates, *loaded], strict=True):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True, check_index_type=True)
    pd.testing.assert_series_equal(series, frame[7])
    assert data.names == ["a", "b", "c"]


def test_model_round_trips_with_its_posterior_and_inner_models(path):
    model = Model().fit()
    model.inner_ = Model().fit()
    model.inner_.posterior_["posterior"]["mean"].values[:] = 7
    model.table_ = model.posterior_["posterior"].to_dataset()
    model.save(path)
    loaded = load(path, parts=[Model])
    xr.testing.assert_identical(loaded.posterior_, model.posterior_)
    xr.testing.assert_identical(loaded.inner_.posterior_, model.inner_.posterior_)
    xr.testing.assert_identical(loaded.table_, model.table_)
    assert loaded.posterior_["posterior"]["group"].dtype == model.posterior_["posterior"]["group"].dtype


def test_xarray_and_arviz_open_the_posterior_without_preshape(path):
    model = Model().fit()
    model.save(path)
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        for group in ("posterior", "sample_stats"):
            xr.testing.assert_equal(tree[group].to_dataset(), model.posterior_[group].to_dataset())
    assert arviz.from_netcdf(path)["posterior"]["mean"].shape == (2, 50, 3)


def test_users_parts_must_be_passed(path):
    Model([Schedule((Jitter(0.5), round_trip)), Moments(1.0, 2)]).fit().save(path)
    with pytest.raises(InputError, match=r"model.nc.*parts=\[Jitter\]"):
        load(path, parts=[Model, Moments, round_trip])
    expected = [Schedule((Jitter(0.5), round_trip)), Moments(1.0, 2)]
    assert load(path, [Model, Jitter, Moments, round_trip]).block == expected


def test_part_state_assigned_by_its_own_methods_is_declared(path):
    scaled, counter = round_trip(path, [Scaled(2.0), Counter(3)], [Scaled, Counter])
    assert (scaled.inverse, counter.get_count()) == (0.5, 3)


def test_undeclared_state_cannot_be_saved(path):
    prior = CovariancePrior()
    object.__setattr__(prior, "extra", 1)
    with pytest.raises(InputError, match=r"Model\.block cannot be saved: \['extra'\] is not declared state"):
        Model(prior).fit().save(path)
    with pytest.raises(InputError, match="run_chain is not in the type registry"):
        write_state(path, Repeat(run_chain, 2))
    with pytest.raises(InputError, match="must be of type number"):
        write_state(path, Repeat(individuals_by_hmc, "twice"))


def test_unsupported_value_raises_and_leaves_no_file(path):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(InputError, match="reference cycle"):
        Model(cycle).fit().save(path)
    for value in (lambda x: x, np.ma.masked_invalid([np.nan]), iter([]), Model().fit):
        with pytest.raises(InputError, match=r"Model\.block cannot be saved"):
            Model(value).fit().save(path)
    with pytest.raises(InputError, match="not fitted"):
        Model().save(path)
    assert not list(path.parent.iterdir())


def test_a_file_is_replaced_only_on_request(path):
    Model(1).fit().save(path)
    with pytest.raises(InputError, match="already exists"):
        Model(2).fit().save(path)
    assert load(path, [Model]).block == 1
    Model(2).fit().save(path, overwrite=True)
    assert load(path, [Model]).block == 2


def test_invalid_files_raise_input_error(path):
    def assert_load_error(message):
        with pytest.raises(InputError, match=message):
            load(path)

    assert_load_error("no such file")
    path.write_text("x,y\n")
    assert_load_error("not a model")
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    assert_load_error("not a model")
    write_state(path, np.full(100, 0.123), overwrite=True)
    assert_load_error("checkpoint")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    assert_load_error("truncated or damaged")
    path.write_bytes(content.replace(np.float64(0.123).tobytes(), np.float64(0.124).tobytes(), 1))
    assert_load_error("truncated or damaged")
    path.write_bytes(content)
    with h5py.File(path, "r+") as file:
        file.attrs["preshape_format"] = FORMAT_VERSION + 1
    assert_load_error("upgrade preshape")
