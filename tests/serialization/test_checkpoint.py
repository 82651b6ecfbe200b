import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from preshape import InputError
from preshape.serialization import checkpoint as checkpoints
from preshape.serialization import write_state
from preshape.serialization.checkpoint import Checkpoint

SAVED_MODEL = (Path(__file__).parents[1] / "saved_models/format-1/mixture.nc").read_bytes()


@pytest.fixture
def checkpoint(tmp_path):
    checkpoint = Checkpoint(tmp_path / "fit.nc", "digest")
    checkpoint.write({"values": np.full(100, 0.123), "table": xr.Dataset({"a": ("x", [1.0, 2.0])})})
    return checkpoint


def assert_work_is_redone(checkpoint):
    assert checkpoint.read() is None
    checkpoint.write([1])
    assert checkpoint.read() == [1]
    checkpoint.discard()
    assert not checkpoint.path.exists()


def test_state_is_read_only_with_the_same_fingerprint(checkpoint):
    state = checkpoint.read()
    assert (state["values"].tolist(), state["table"]["a"].values.tolist()) == ([0.123] * 100, [1, 2])
    with pytest.raises(InputError, match="not a checkpoint of these data"):
        Checkpoint(checkpoint.path, "other digest").read()


@pytest.mark.parametrize("length", [0, 5, 100, 3000, -100])
def test_truncated_checkpoint_is_replaced(checkpoint, length):
    checkpoint.path.write_bytes(checkpoint.path.read_bytes()[:length])
    assert_work_is_redone(checkpoint)


def test_corrupt_checkpoint_is_replaced(checkpoint):
    checkpoint.path.write_bytes(checkpoint.path.read_bytes().replace(np.float64(0.123).tobytes(), bytes(8), 1))
    assert_work_is_redone(checkpoint)


def test_checkpoint_of_another_version_is_replaced(checkpoint, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_VERSION", checkpoints.CHECKPOINT_VERSION + 1)
    assert_work_is_redone(Checkpoint(checkpoint.path, "other digest"))


def test_format_1_checkpoint_is_replaced(checkpoint):
    description = ["dict", ["list", "fingerprint", "seed", "run", "draws"], ["list", "digest", 0, None, None]]
    with h5py.File(checkpoint.path, "w") as file:
        file.attrs["preshape_format"] = 1
        file["preshape/description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
        file["preshape/arrays"] = np.zeros(1, np.uint8)
    assert_work_is_redone(checkpoint)


@pytest.mark.parametrize("content", [SAVED_MODEL, SAVED_MODEL[:5000], b"x,y\n"], ids=["model", "truncated", "text"])
def test_other_file_is_never_overwritten_or_deleted(tmp_path, monkeypatch, content):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "model.nc").write_bytes(content)
    checkpoint = Checkpoint(Path("~/model.nc"), "digest")
    for operation in (checkpoint.read, lambda: checkpoint.write([1])):
        with pytest.raises(InputError, match="exists and is not a checkpoint"):
            operation()
    checkpoint.discard()
    assert (tmp_path / "model.nc").read_bytes() == content


def test_model_saved_over_a_checkpoint_is_not_discarded(checkpoint):
    write_state(checkpoint.path, [1], overwrite=True)
    checkpoint.discard()
    assert checkpoint.path.exists()
