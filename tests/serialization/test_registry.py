import dataclasses
import inspect
import json
import re
from pathlib import Path

import h5py
import pytest
from saved_models.make import PARTS

import preshape as ps
from preshape.serialization import format1, mapper, read_state, write_state
from preshape.serialization.registry import REGISTRY

FORMAT_1 = Path(__file__).parents[1] / "saved_models/format-1"
DEFINITIONS = {identifier: mapper.ObjectMapper().resolve(identifier) for identifier in REGISTRY}
CLASSES = {identifier: cls for identifier, cls in DEFINITIONS.items() if isinstance(cls, type)}


@pytest.mark.parametrize("identifier", CLASSES)
def test_registry_declares_exactly_the_attributes_of_each_class(identifier):
    cls = CLASSES[identifier]
    expected = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    expected |= {*getattr(cls, "_fields", ()), *cls.__static_attributes__}
    expected |= {name for base in cls.__mro__ for name in inspect.get_annotations(base) if name.endswith("_")}
    assert {field.attribute for field in mapper.get_fields(cls).values()} == expected


def test_registry_paths_are_defining_modules_and_types_are_known():
    known_types = {*REGISTRY, *mapper._LEAF_TYPES, "data", "size", "block", "part", "transient", "list", "dict"}
    for identifier, (path, *declarations) in REGISTRY.items():
        assert f"{DEFINITIONS[identifier].__module__}.{DEFINITIONS[identifier].__qualname__}" == f"preshape.{path}"
        for declaration in declarations:
            assert set(re.findall(r"[\w.]+", declaration.split(": ")[1])) <= known_types


def test_every_public_option_class_and_block_is_registered():
    bases = (ps.models.Likelihood, ps.models.CovariancePrior, ps.models.MixtureKernel, ps.models.KappaPrior)
    public = [getattr(module, name) for module in (ps.models, ps.inference) for name in module.__all__]
    options = [item for item in public if isinstance(item, type) and issubclass(item, bases)]
    functions = filter(inspect.isfunction, public)
    blocks = [item for item in functions if list(inspect.signature(item).parameters) == ["key", "state", "context"]]
    assert blocks and set(options + blocks) <= set(DEFINITIONS.values())


def test_migration_refers_only_to_registered_identifiers():
    identifiers = {identifier for names in format1._IDENTIFIERS.values() for identifier in names.values()}
    assert identifiers | {*format1._RENAMED, *format1._DEFAULTS, *format1._REMOVED} <= set(REGISTRY)


@pytest.mark.parametrize("name", ["hierarchy_with_parts", "outline_mixture", "slice_classifier"])
def test_format_2_stores_no_python_names(name, tmp_path):
    ps.load(FORMAT_1 / f"{name}.nc", PARTS).save(tmp_path / "model.nc")
    with h5py.File(tmp_path / "model.nc") as file:
        description = file["preshape/description"][()].tobytes().decode()
    assert "preshape." not in description
    assert not [item for item in DEFINITIONS.values() if json.dumps(item.__name__) in description]


def test_renaming_a_class_and_its_field_needs_only_a_registry_edit(tmp_path, monkeypatch):
    write_state(tmp_path / "state.nc", ps.inference.SplitMerge(2))
    renamed = dataclasses.make_dataclass(
        "Renamed", ["n_proposals"], namespace={"__call__": lambda *_: None}, module="preshape.inference"
    )
    monkeypatch.setattr(ps.inference, "Renamed", renamed, raising=False)
    monkeypatch.setitem(REGISTRY, "block.split_merge", ("inference.Renamed", "n_attempts=n_proposals: number"))
    monkeypatch.setitem(mapper._IDENTIFIERS, "preshape.inference.Renamed", "block.split_merge")
    assert read_state(tmp_path / "state.nc") == renamed(2)
    assert ps.load(FORMAT_1 / "mixture_with_parts.nc", PARTS).sampler.blocks[1] == renamed(2)


def test_migration_default_applies_to_fitted_estimators_only(monkeypatch):
    identifier = "hierarchical_shape_model"
    defaults = format1._DEFAULTS.get(identifier, {}) | {"n_names_": lambda state: len(state["names_"])}
    monkeypatch.setitem(REGISTRY, identifier, (*REGISTRY[identifier], "n_names_: number"))
    monkeypatch.setitem(format1._DEFAULTS, identifier, defaults)
    model = ps.load(FORMAT_1 / "outline_mixture.nc")
    assert model.space_.shape_model.n_names_ == 8 and not hasattr(model.shape_model, "n_names_")


def test_format_1_options_and_parts_keep_their_values():
    model = ps.load(FORMAT_1 / "hierarchy_with_parts.nc", PARTS)
    repeat, block = model.schedule.blocks
    assert (repeat.n_repeats, block.func, block.keywords) == (2, PARTS[3], {"value": 1.0})
    assert (model.likelihood, model.prior) == (PARTS[0](noise=0.02, weight=0.5), PARTS[2](start_share=0.5))
    assert model.checkpoint is None
