"""Objects to records and back. Both directions validate against the registry, and no constructor is ever called."""

import dataclasses
import inspect
import math
import re
import warnings
from annotationlib import Format, get_annotations
from collections.abc import Callable
from functools import cached_property, partial
from numbers import Integral, Real
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from preshape.errors import DataWarning, InputError
from preshape.serialization.codec import Record, is_data_leaf, is_jax_array
from preshape.serialization.registry import REGISTRY

PART_PREFIX = "part:"
PARTIAL = "partial"
_IDENTIFIERS = {f"preshape.{entry[0]}": identifier for identifier, entry in REGISTRY.items()}
_LEAF_TYPES: dict[str, Any] = {
    "none": type(None),
    "bool": bool | np.bool_,
    "str": str,
    "number": Real | np.bool_,
    "array": np.ndarray,
    "frame": pd.DataFrame,
    "tree": xr.DataTree,
}
_DATA_ANNOTATION = re.compile(r"((\w+\.)*(float|int|bool|str|None|ndarray|Array|Scalar|Float\[.*\])( \| )?)+")


class Field(NamedTuple):
    attribute: str
    type: str


def _get_identifier(definition: Any) -> str | None:
    return _IDENTIFIERS.get(f"{definition.__module__}.{definition.__qualname__}")


def get_base_identifiers(cls: type) -> list[str]:
    """The identifiers of ``cls`` and its bases, for those that are registered."""
    return [identifier for base in cls.__mro__ if (identifier := _get_identifier(base))]


def _get_dataclass_fields(cls: type) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}


def _get_part_fields(cls: type) -> dict[str, Field]:
    """The attributes that the user's own code declares for ``cls``: those it annotates or assigns to ``self``."""
    annotations: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.partition(".")[0] not in ("preshape", "sklearn", "builtins"):
            names = [*vars(base).get("__static_attributes__", ()), *vars(base).get("_fields", ())]
            names += [f"_{base.__name__.lstrip('_')}{name}" for name in names if name.startswith("__")]
            for method in ("__init__", "__post_init__"):  # a frozen class assigns with object.__setattr__(self, "name")
                code = getattr(vars(base).get(method), "__code__", None)
                if code and {"setattr", "__setattr__"} & set(code.co_names):
                    names += [name for name in code.co_consts if isinstance(name, str)]
            annotations = dict.fromkeys(names, "") | annotations | get_annotations(base, format=Format.STRING)
    fields = {}
    for name, annotation in annotations.items():
        holds_blocks = _is_callable_class(cls) or re.search("Callable|Block", annotation)
        fields[name] = Field(
            name, "data" if _DATA_ANNOTATION.fullmatch(annotation) else "any" if holds_blocks else "object"
        )
    return {name: field for name, field in fields.items() if "ClassVar" not in annotations[name]}


def _is_callable_class(cls: type) -> bool:
    return any("__call__" in vars(base) for base in cls.__mro__)


def _shadows_member(cls: type, name: str) -> bool:
    """Whether an instance attribute ``name`` would replace a method, a property or a dunder of ``cls``."""
    member, field = inspect.getattr_static(cls, name, None), _get_dataclass_fields(cls).get(name)
    is_storage = inspect.ismemberdescriptor(member) or name in getattr(cls, "_fields", ())
    is_behavior = (callable(member) or hasattr(member, "__get__")) and not (field and field.default is member)
    return name.startswith("__") or (is_behavior and not is_storage)


def get_fields(cls: type) -> dict[str, Field]:
    """The declared state of ``cls`` by key: its registered bases' declarations, and a part's own attributes."""
    fields: dict[str, Field] = {}
    for identifier in reversed(get_base_identifiers(cls)):
        for declaration in REGISTRY[identifier][1:]:
            names, type_name = declaration.split(": ")
            fields |= {name.partition("=")[0]: Field(name.rpartition("=")[2], type_name) for name in names.split()}
    inherited = {field.attribute for field in fields.values()}
    fields = {name: field for name, field in _get_part_fields(cls).items() if name not in inherited} | fields
    return {key: field for key, field in fields.items() if not _shadows_member(cls, field.attribute)}


def _get_attributes(instance: Any, location: str) -> dict[str, Any]:
    cls, names = type(instance), _get_dataclass_fields(type(instance))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return instance._asdict()
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__) or not hasattr(instance, "__dict__")
    if cls.__new__ is not object.__new__ or (has_slots and not dataclasses.is_dataclass(cls)):
        raise InputError(f"{location} cannot be saved: the type {cls.__name__} is not supported.")
    attributes = {name: getattr(instance, name) for name in names if hasattr(instance, name)}
    attributes |= getattr(instance, "__dict__", {})
    return {
        name: item for name, item in attributes.items() if not isinstance(getattr(cls, name, None), cached_property)
    }


def _map_items(function: Callable[[Any], Any], container: Any) -> Any:
    if type(container) is dict:
        return {key: function(item) for key, item in container.items()}
    return type(container)(map(function, container))


@dataclasses.dataclass
class ObjectMapper:
    """Converts between objects and records.

    Attributes:
        parts: The user's classes and functions by name; `to_records` adds those that it finds.
        max_size: The upper bound on fields of type ``size``.
        drop_undeclared: Whether undeclared data attributes are dropped with a warning, instead of raising an error.
    """

    parts: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_size: float = math.inf
    drop_undeclared: bool = False

    def resolve(self, identifier: str) -> Any:
        """The class or function that ``identifier`` names in the registry or in ``parts``."""
        if identifier in REGISTRY:
            return resolve_name(":".join(f"preshape.{REGISTRY[identifier][0]}".rsplit(".", 1)))
        if (name := identifier.removeprefix(PART_PREFIX)) == identifier:
            raise InputError(f"it uses the type {identifier!r}, which this version of preshape does not define.")
        if name not in self.parts:
            raise InputError(
                f"it uses {name}, which is not part of preshape. Import or define it, and load with parts=[{name}]."
            )
        return self.parts[name]

    def to_records(self, value: Any, location: str) -> Any:
        """``value`` with each object replaced by a record; ``location`` is its attribute path, for error messages."""
        if type(value) in (list, tuple, dict):
            return _map_items(partial(self.to_records, location=location), value)
        if is_data_leaf(value):
            return value
        if isinstance(value, partial):
            state = {"function": value.func, "args": value.args, "keywords": value.keywords}
            return Record(PARTIAL, self.to_records(state, location))
        if callable(value) and hasattr(value, "__qualname__"):
            if value.__name__ == "<lambda>" or hasattr(value, "__self__"):
                raise InputError(f"{location} cannot be saved: use a function made with def, or a dataclass.")
            return Record(self._identify(value, location))
        identifier, attributes = self._identify(type(value), location), _get_attributes(value, location)
        fields = get_fields(type(value))
        if undeclared := attributes.keys() - {field.attribute for field in fields.values()}:
            raise InputError(f"{location} cannot be saved: {sorted(undeclared)} is not declared state of its class.")
        state = {
            key: self.to_records(attributes[attribute], f"{location}.{attribute}")
            for key, (attribute, type_name) in fields.items()
            if attribute in attributes and type_name != "transient"
        }
        self._validate(Record(identifier, state), fields, f"{location} cannot be saved")
        return Record(identifier, state)

    def _identify(self, definition: Any, location: str) -> str:
        if (identifier := _get_identifier(definition)) and self.resolve(identifier) is definition:
            return identifier
        if str(definition.__module__).startswith("preshape."):
            raise InputError(f"{location} cannot be saved: {definition.__qualname__} is not in the type registry.")
        if self.parts.setdefault(definition.__name__, definition) is not definition:
            raise InputError(f"{location} cannot be saved: two different parts are named {definition.__name__}.")
        return PART_PREFIX + definition.__name__

    def from_records(self, value: Any) -> Any:
        """The inverse of `to_records`, for untrusted input."""
        if type(value) in (list, tuple, dict):
            return _map_items(self.from_records, value)
        if not isinstance(value, Record):
            return value
        if value.state is None:
            return self.resolve(value.identifier)
        if value.identifier == PARTIAL:
            if not self._matches(value, "block"):
                raise InputError("it has a partial of something other than a Gibbs block.")
            state = self.from_records(value.state)
            return partial(state["function"], *state["args"], **state["keywords"])
        cls, state = self.resolve(value.identifier), dict(value.state)
        fields = get_fields(cls)
        for key in sorted(state.keys() - fields.keys()):
            if not self.drop_undeclared or _shadows_member(cls, key) or not self._matches(state.pop(key), "data"):
                raise InputError(f"it sets {cls.__name__}.{key}, which is not declared state.")
            warnings.warn(f"{cls.__name__}.{key} is not declared state and was not loaded.", DataWarning, stacklevel=2)
        self._validate(Record(value.identifier, state), fields, f"its {cls.__name__} is invalid")
        attributes = {fields[key].attribute: self.from_records(item) for key, item in state.items()}
        attributes |= {attribute: None for attribute, type_name in fields.values() if type_name == "transient"}
        if issubclass(cls, tuple):
            return tuple.__new__(cls, [attributes[name] for name in cls._fields])  # type: ignore[attr-defined]
        instance = object.__new__(cls)
        for name, item in attributes.items():
            object.__setattr__(instance, name, item)
        return instance

    def _validate(self, record: Record, fields: dict[str, Field], context: str) -> None:
        cls, state = self.resolve(record.identifier), record.state or {}
        if record.identifier in REGISTRY:
            is_fitted = any(key.endswith("_") for key in state)
            required = [key for key in fields if fields[key].type != "transient" and (is_fitted or key[-1] != "_")]
        else:
            names = [*getattr(cls, "_fields", ()), *(n for n in _get_dataclass_fields(cls) if not hasattr(cls, n))]
            required = [key for key in fields if fields[key].attribute in names]
        if missing := [fields[key].attribute for key in required if key not in state]:
            raise InputError(f"{context}: it has no {', '.join(missing)}.")
        for key, item in state.items():
            if not self._matches(item, fields[key].type):
                raise InputError(f"{context}: {fields[key].attribute} must be of type {fields[key].type}.")

    def _matches(self, value: Any, type_name: str) -> bool:
        """Whether ``value``, with records for objects, has a registry type or one of two types for parts' own fields.

        ``any`` admits every value, and ``object`` all but partials and preshape's own functions.
        """
        if len(alternatives := re.split(r"\|(?![^\[]*\])", type_name)) > 1:
            return any(self._matches(value, alternative) for alternative in alternatives)
        if type(value) in (list, tuple, dict):
            prefix = "dict[" if type(value) is dict else "list["
            item_type = type_name[5:-1] if type_name.startswith(prefix) else type_name
            items = value.values() if type(value) is dict else value
            is_container = type_name.startswith(prefix) or type_name in ("data", "object", "any")
            return is_container and all(self._matches(item, item_type) for item in items)
        if not isinstance(value, Record):
            if type_name == "size":
                return isinstance(value, Integral) and 0 <= int(value) <= self.max_size
            if type_name in ("array", "number") and (isinstance(value, np.ndarray) or is_jax_array(value)):
                return type_name == "array" or value.size == 1
            return type_name in ("data", "object", "any") or isinstance(value, _LEAF_TYPES.get(type_name, ()))
        if value.identifier == PARTIAL:
            function, args, keywords = ((value.state or {})[key] for key in ("function", "args", "keywords"))
            is_block = type_name in ("block", "any") and self._matches(function, "block")
            return is_block and self._matches([args, keywords], "data" if function.identifier in REGISTRY else "any")
        definition, is_part = self.resolve(value.identifier), value.identifier not in REGISTRY
        if value.state is None:
            is_block = type_name in ("block", "any") and not isinstance(definition, type)
            return is_block or (is_part and type_name in ("object", "any"))
        role = "block" if _is_callable_class(definition) else "part" if is_part else "object"
        return type_name in (role, "object", "any", *get_base_identifiers(definition))
