"""Data and records as JSON. None, booleans, numbers and strings encode as themselves, the rest as ``[tag, *items]``."""

import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from preshape.errors import InputError
from preshape.serialization.container import GROUP, Container

_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}
_ARRAY_DTYPE = re.compile(r"[<>|][biufcmMSU]\d+(\[\w+\])?")
_EXTENSION_DTYPE = re.compile(
    r"(U?Int|Float)\d+|boolean|str|string|\w+\[pyarrow\]|Sparse\[(bool|u?int\d+|float\d+), [\w.-]+\]"
    r"|datetime64\[\w+, (?!dateutil)[\w/+:-]+\]"  # a dateutil time zone names a file to read
)
_DATA_TYPES = (
    *(type(None), int, float, complex, str, range, PurePath, np.ndarray, np.generic, np.random.RandomState),
    *(np.random.Generator, pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, pd.Timestamp),
    *(type(pd.NA), xr.DataTree, xr.Dataset, set, frozenset),
)


@dataclass(frozen=True)
class Record:
    """An object as plain data: its type's identifier and its state by key. A function has no state."""

    identifier: str
    state: dict[str, Any] | None = None


def is_jax_array(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_data_leaf(value: Any) -> bool:
    """Whether ``value`` is data that cannot contain a record; only lists, tuples and dict values can."""
    return isinstance(value, _DATA_TYPES) or is_jax_array(value)


def _is_netcdf_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def _require_array(value: Any) -> Any:
    """Reject lists: NumPy and pandas pad their strings or tuples to the longest, which is quadratic in memory."""
    if not isinstance(value, np.ndarray | pd.Index | pd.api.extensions.ExtensionArray | range):
        raise TypeError(f"expected an array, not {type(value).__name__}")
    return value


def _to_netcdf_types(dataset: xr.Dataset) -> xr.Dataset:
    def filter_attributes(attributes: dict[Any, Any]) -> dict[Any, Any]:
        return {key: value for key, value in attributes.items() if type(value) in (str, int, float)}

    variables = {}
    for name, variable in dataset.variables.items():
        is_number = _is_netcdf_number(variable.dtype)
        values = variable.values if is_number or variable.dtype == bool else variable.values.astype(str)
        encoding = {"fletcher32": True} if is_number and variable.ndim and variable.size else {}
        variables[name] = xr.Variable(variable.dims, values, filter_attributes(variable.attrs), encoding)
    return xr.Dataset(variables, attrs=filter_attributes(dataset.attrs)).set_coords(list(dataset.coords))


class Encoder:
    """Encodes values, collecting array bytes in ``arrays`` and DataTree nodes in ``groups``."""

    def __init__(self, root_tree: Any) -> None:
        self.root_tree = root_tree
        self.arrays = bytearray()
        self.groups: dict[str, xr.Dataset] = {}

    def encode(self, value: Any, location: str) -> Any:
        """The JSON node of ``value``; ``location`` is its attribute path, for error messages."""

        def build_node(tag: str, *items: Any) -> list[Any]:
            return [tag, *(self.encode(item, location) for item in items)]

        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in _COLLECTIONS.values():
            return build_node(type(value).__name__, *value)
        if type(value) is dict:
            items = (self.encode(item, f"{location}.{key}") for key, item in value.items())
            return ["dict", build_node("list", *value), ["list", *items]]
        if is_jax_array(value):
            jax = sys.modules["jax"]
            if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                return build_node("key", jax.random.key_data(value), str(jax.random.key_impl(value)))
            value = np.asarray(value)
        if type(value) in (np.ndarray, np.memmap):
            if value.dtype == object:
                return build_node("objects", value.shape, *value.flat)
            if _ARRAY_DTYPE.fullmatch(value.dtype.str):
                self.arrays += value.tobytes()
                return ["array", value.dtype.str, len(self.arrays) - value.nbytes, *value.shape]
        match value:
            case Record():
                return ["record", value.identifier, self.encode(value.state, location)]
            case np.generic():
                return build_node("scalar", np.asarray(value))
            case complex():
                return build_node("complex", value.real, value.imag)
            case PurePath():
                return build_node("path", str(value))
            case range():
                return build_node("range", value.start, value.stop, value.step)
            case np.random.RandomState():
                return build_node("random_state", value.get_state(legacy=False))
            case np.random.Generator():
                seed_sequence: Any = value.bit_generator.seed_seq
                return build_node("generator", value.bit_generator.state, seed_sequence and seed_sequence.state)
            case pd.DataFrame():
                return build_node("frame", value.index, value.columns, *(column.array for _, column in value.items()))
            case pd.Series():
                return build_node("series", value.index, value.name, value.array)
            case pd.RangeIndex():
                return build_node("index", range(value.start, value.stop, value.step), value.name)
            case pd.MultiIndex():
                return build_node("multi_index", list(value.levels), list(value.codes), list(value.names))
            case pd.Index():
                return build_node("index", value.array, value.name)
            case pd.Categorical():
                return build_node("categorical", np.asarray(value.codes), value.categories, value.ordered)
            case pd.api.extensions.ExtensionArray():
                if type(value) is pd.arrays.NumpyExtensionArray or isinstance(value.dtype, np.dtype):
                    return self.encode(np.asarray(value), location)
                if _EXTENSION_DTYPE.fullmatch(dtype := str(value.dtype)):
                    return build_node("extension", dtype, *(None if pd.isna(item) else item for item in value))
            case pd.Timestamp():
                return build_node("timestamp", value.isoformat())
            case xr.DataTree():
                return build_node("tree", value.name, self._describe_tree(value))
            case xr.Dataset():
                return build_node("dataset", xr.DataTree(value))
        if value is pd.NA:
            return ["missing"]
        raise InputError(f"{location} cannot be saved: the type {type(value).__name__} is not supported.")

    def _describe_tree(self, tree: xr.DataTree) -> dict[str, Any]:
        # Other groups would inherit the coordinates of the file's root, so only a root without variables goes there.
        is_root = tree is self.root_tree and not tree.variables and GROUP not in tree.children
        prefix = "" if is_root else f"{GROUP}/tree_{len(self.groups)}"
        nodes = {}
        for node in tree.subtree:
            path = node.relative_to(tree)
            dataset = node.to_dataset(inherit=node is tree)
            group = f"{prefix}/{'' if node is tree else path}".rstrip("/")
            self.groups[group or "/"] = _to_netcdf_types(dataset)
            # NetCDF would change the types of labels and attributes, so the description has their exact values.
            variables = {
                name: (v.dims, f"{group}/{name}" if _is_netcdf_number(v.dtype) else v.values, v.attrs)
                for name, v in dataset.variables.items()
            }
            nodes[path] = (variables, list(dataset.coords), dataset.attrs)
        return nodes


class Decoder:
    """The inverse of `Encoder`, for untrusted input. The method ``build_TAG`` takes a node's decoded items."""

    record_tags: tuple[str, ...] = ("record",)

    def __init__(self, container: Container) -> None:
        self.container = container
        self.arrays = container.read_variable(f"{GROUP}/arrays")

    def decode(self, node: Any, allow_records: bool = True) -> Any:
        if isinstance(node, dict):
            raise ValueError("the description has an untagged JSON object")
        if not isinstance(node, list):
            return node
        tag, *items = node
        if tag in self.record_tags and not allow_records:
            raise InputError("it has an object or a function inside an array, a table, a set or a dict key.")
        if tag == "dict":
            return dict(zip(self.decode(items[0], False), self.decode(items[1], allow_records), strict=True))
        items = [self.decode(item, allow_records and tag in ("list", "tuple", *self.record_tags)) for item in items]
        if tag in self.record_tags:
            return self.decode_record(tag, *items)
        return _COLLECTIONS[tag](items) if tag in _COLLECTIONS else getattr(self, f"build_{tag}")(*items)

    def decode_record(self, tag: str, *items: Any) -> Record:
        return Record(*items)

    def build_array(self, dtype: str, offset: int, *shape: int) -> np.ndarray:
        if not _ARRAY_DTYPE.fullmatch(dtype) or any(type(length) is not int or length < 0 for length in shape):
            raise ValueError(f"an array has dtype {dtype!r} and shape {shape}")
        self.container.reserve(shape, np.dtype(dtype).itemsize)
        return np.frombuffer(self.arrays, dtype, math.prod(shape), offset).reshape(shape).copy()

    def build_objects(self, shape: tuple[int, ...], *items: Any) -> np.ndarray:
        array = np.fromiter(items, object, len(items)).reshape(shape)
        self.container.reserve(array.shape, 1)
        return array

    def build_scalar(self, array: np.ndarray) -> Any:
        return array[()]

    def build_key(self, data: Any, implementation: str) -> Any:
        import jax

        return jax.random.wrap_key_data(_require_array(data), impl=implementation)

    build_complex = complex
    build_path = Path

    def build_timestamp(self, text: str) -> pd.Timestamp:
        return pd.Timestamp(text)

    def build_range(self, start: int, stop: int, step: int) -> range:
        self.container.reserve((len(range(start, stop, step)),), 1)
        return range(start, stop, step)

    def build_missing(self) -> Any:
        return pd.NA

    def build_random_state(self, state: Any) -> np.random.RandomState:
        generator = np.random.RandomState(self.build_generator(state, None).bit_generator)
        generator.set_state(state)
        return generator

    def build_generator(self, state: dict[str, Any], seeds: dict[str, Any] | None) -> np.random.Generator:
        # NumPy indexes its buffers with these positions unchecked.
        if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
            raise ValueError("a random generator's position is out of range")
        self.container.reserve((int(seeds["pool_size"]) if seeds else 0,) * 2, 1)  # mixing the pool is quadratic
        bit_generator = _BIT_GENERATORS[state["bit_generator"]](np.random.SeedSequence(**seeds) if seeds else None)
        bit_generator.state = state
        return np.random.Generator(bit_generator)

    def build_frame(self, index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
        if any(len(column) != len(index) for column in columns):
            raise ValueError("a table's columns differ in length from its index")
        frame = pd.DataFrame({i: pd.Series(c, dtype=c.dtype) for i, c in enumerate(columns)}, index=range(len(index)))
        return frame.set_axis(_require_array(index)).set_axis(_require_array(names), axis="columns")

    def build_series(self, index: pd.Index, name: Any, values: Any) -> pd.Series:
        return pd.Series(values, dtype=values.dtype, name=name).set_axis(_require_array(index))

    def build_index(self, values: Any, name: Any) -> pd.Index:
        return pd.Index(_require_array(values), getattr(values, "dtype", None), name=name)

    def build_multi_index(self, levels: list[Any], codes: list[Any], names: list[Any]) -> pd.MultiIndex:
        return pd.MultiIndex(list(map(_require_array, levels)), list(map(_require_array, codes)), names=names)

    def build_categorical(self, codes: np.ndarray, categories: pd.Index, ordered: bool) -> pd.Categorical:
        return pd.Categorical.from_codes(_require_array(codes), _require_array(categories), ordered)

    def build_extension(self, dtype: str, *items: Any) -> Any:
        if not _EXTENSION_DTYPE.fullmatch(dtype):
            raise ValueError(f"a table column has dtype {dtype!r}")
        return pd.array(np.fromiter(items, object, len(items)), dtype=dtype)

    def build_tree(self, name: str | None, nodes: dict[str, Any]) -> xr.DataTree:
        datasets = {}
        for path, (descriptions, coordinates, attributes) in nodes.items():
            variables = {}
            for key, (dims, data, attrs) in descriptions.items():
                values = self.container.read_variable(data) if type(data) is str else _require_array(data)
                variables[key] = xr.Variable(dims, values, attrs)
            datasets["/" if path == "." else path] = xr.Dataset(variables, attrs=attributes).set_coords(coordinates)
        return xr.DataTree.from_dict(datasets, name=name)

    def build_dataset(self, tree: xr.DataTree) -> xr.Dataset:
        return tree.to_dataset()
