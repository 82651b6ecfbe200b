"""A file supplies only data and names from the registry or ``parts``, in format 1 and format 2."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from saved_models.make import PARTS

import preshape as ps
from preshape.serialization import read_state, write_state

FIXTURE = Path(__file__).parents[1] / "saved_models/format-1/hierarchy_with_parts.nc"
BLOCKS = {
    1: ["definition", "preshape.inference.blocks", "individuals_by_hmc"],
    2: ["record", "block.individual_hmc", None],
}


@pytest.fixture(params=[1, 2])
def version(request):
    return request.param


@pytest.fixture
def model_path(version, tmp_path):
    path = tmp_path / "model.nc"
    if version == 1:
        shutil.copy(FIXTURE, path)
    else:
        ps.load(FIXTURE, PARTS).save(path)
    return path


@pytest.fixture
def state_path(tmp_path):
    write_state(tmp_path / "state.nc", np.zeros(2000))
    return tmp_path / "state.nc"


def write_description(path, description):
    with h5py.File(path, "r+") as file:
        del file["preshape/description"]
        file["preshape/description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)


def set_state(path, dotted_key, value):
    """Set a key of the saved model, or of an object nested in it, to the JSON node ``value``."""
    with h5py.File(path) as file:
        description = node = json.loads(file["preshape/description"][()].tobytes())
    *parents, key = dotted_key.split(".")
    for parent in parents:
        node = node[2][2][node[2][1].index(parent, 1)]
    _, keys, values = node[2]
    if key in keys:
        values[keys.index(key)] = value
    else:
        keys.append(key), values.append(value)
    write_description(path, description)


def build_dict(**items):
    return ["dict", ["list", *items], ["list", *items.values()]]


def build_partial(version, function, *args):
    state = {"function": function, "args": ["tuple", *args], "keywords": build_dict()}
    return ["partial", *state.values()] if version == 1 else ["record", "partial", build_dict(**state)]


def build_part(version, name):
    return ["definition", "__main__", name] if version == 1 else ["record", f"part:{name}", None]


@pytest.mark.parametrize(
    "key", ["predict_proba", "faces_", "__class__", "__dict__", "likelihood.log_prob", "prior.__eq__"]
)
def test_method_property_or_dunder_cannot_be_shadowed(model_path, version, key):
    for value in (0, BLOCKS[version]):
        set_state(model_path, key, value)
        with pytest.raises(ps.InputError, match="not declared state"):
            ps.load(model_path, PARTS)


@pytest.mark.parametrize("key", ["comment", "likelihood.comment"])
def test_undeclared_data_attribute_is_never_set(model_path, version, key):
    set_state(model_path, key, "text")
    if version == 1:
        with pytest.warns(ps.DataWarning, match="comment is not declared state"):
            model = ps.load(model_path, PARTS)
        assert not hasattr(model, "comment") and not hasattr(model.likelihood, "comment")
    else:
        with pytest.raises(ps.InputError, match="comment, which is not declared state"):
            ps.load(model_path, PARTS)


@pytest.mark.parametrize("key", ["random_state", "classes_", "predictor_", "likelihood", "likelihood.weight"])
def test_callable_is_rejected_where_data_belongs(model_path, version, key):
    block, part = BLOCKS[version], build_part(version, "report_constant")
    for value in (block, part, build_partial(version, part, 1), ["list", block], ["objects", ["tuple", 1], block]):
        set_state(model_path, key, value)
        with pytest.raises(ps.InputError, match=r"must be of type|inside an array"):
            ps.load(model_path, PARTS)


def test_block_cannot_be_a_class_or_a_partial_of_one(model_path, version):
    cls = build_part(version, "LabelledPrior")
    for value in (cls, build_partial(version, cls), build_partial(version, BLOCKS[version], BLOCKS[version])):
        set_state(model_path, "schedule", value)
        with pytest.raises(ps.InputError, match="schedule must be of type"):
            ps.load(model_path, PARTS)


@pytest.mark.parametrize(
    ("module", "name"),
    [("this", "s"), ("preshape.inference.gibbs", "run_chain"), ("preshape.estimators.saving", "Saveable.save")],
)
def test_unregistered_name_is_not_imported(model_path, version, module, name):
    function = ["definition", module, name] if version == 1 else ["record", f"{module}.{name}", None]
    set_state(model_path, "schedule", build_partial(version, function, "output.txt"))
    with pytest.raises(ps.InputError, match="it uses"):
        ps.load(model_path, PARTS)
    assert "this" not in sys.modules


def test_file_cannot_set_the_checkpoint_path(model_path, version):
    set_state(model_path, "checkpoint", "thesis.tex")
    if version == 1:
        assert ps.load(model_path, PARTS).checkpoint is None
    else:
        with pytest.raises(ps.InputError, match="checkpoint must be of type"):
            ps.load(model_path, PARTS)


def test_size_field_is_bounded_by_the_file_size(model_path):
    set_state(model_path, "predictor_.kind.n_points", 10**9)
    with pytest.raises(ps.InputError, match="n_points must be of type size"):
        ps.load(model_path, PARTS)


def test_missing_state_is_rejected(state_path):
    write_description(state_path, ["record", "kappa_prior.gamma", build_dict(shape=1.0)])
    with pytest.raises(ps.InputError, match="has no rate"):
        read_state(state_path)


@pytest.mark.parametrize(
    "description",
    [
        ["list", *[["array", "<f8", 0, 2000]] * 100],
        ["array", "<f8", 0, 10**9, 0],
        ["array", "|O", 0, 1],
        ["index", ["range", 0, 10**9, 1], None],
        ["index", ["list", ["tuple", 1, 2], ["tuple"]], None],
        ["extension", "U10000000", "a"],
        ["generator", build_dict(bit_generator="PCG64", state=build_dict()), build_dict(pool_size=10**5)],
    ],
)
def test_allocation_is_bounded_by_the_file_size(state_path, description):
    write_description(state_path, description)
    with pytest.raises(ps.InputError, match=r"times its own size|has dtype|expected an array"):
        read_state(state_path)


@pytest.mark.parametrize("storage", ["external link", "group link", "external file", "virtual", "gzip", "unwritten"])
def test_only_uncompressed_storage_inside_the_file_is_read(state_path, tmp_path, storage):
    other_path, name, size = shutil.copy(state_path, tmp_path / "other.nc"), "preshape/arrays", 16001
    with h5py.File(state_path, "r+") as file:
        del file[name]
        if storage == "external link":
            file[name] = h5py.ExternalLink(other_path, name)
        elif storage == "group link":
            del file["preshape"]
            file["preshape"] = h5py.ExternalLink(other_path, "preshape")
        elif storage == "external file":
            file.create_dataset(name, (size,), np.uint8, external=[(other_path, 0, size)])
        elif storage == "virtual":
            layout = h5py.VirtualLayout((size,), np.uint8)
            layout[:] = h5py.VirtualSource(other_path, name, (size,))
            file.create_virtual_dataset(name, layout)
        elif storage == "gzip":
            file.create_dataset(name, data=np.zeros(size, np.uint8), compression="gzip")
        else:
            file.create_dataset(name, (10**9,), np.uint8, chunks=(1000,))
    with pytest.raises(ps.InputError, match=r"external link|stored in this file|times its own size"):
        read_state(state_path)
