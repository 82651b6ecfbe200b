"""The saved format: objects are mapped to records, records are encoded as JSON, and one NetCDF file holds both."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from preshape.errors import InputError
from preshape.serialization.codec import Decoder, Encoder
from preshape.serialization.container import FORMAT_VERSION, open_container, write_container
from preshape.serialization.format1 import Format1Decoder
from preshape.serialization.mapper import ObjectMapper

__all__ = ["FORMAT_VERSION", "read_state", "write_state"]


def write_state(path: str | os.PathLike[str], state: Any, overwrite: bool = False, header: bytes = b"") -> None:
    """Write ``state`` atomically: data, registered objects, user parts, and containers of them.

    ``header``, if given, becomes the file's first bytes.
    """
    location, encoder = type(state).__name__, Encoder(root_tree=getattr(state, "posterior_", None))
    try:
        description = encoder.encode(ObjectMapper().to_records(state, location), location)
    except RecursionError:
        raise InputError(f"{location} cannot be saved: it contains a reference cycle.") from None
    write_container(path, description, encoder.arrays, encoder.groups, overwrite, header)


def read_state(path: str | os.PathLike[str], parts: Iterable[Any] = ()) -> Any:
    """Read a file of any format version. ``parts`` are the user's classes and functions that it may name."""
    source, parts_by_name = Path(path).expanduser(), {part.__name__: part for part in parts}
    if not source.is_file():
        raise InputError(f"{path}: there is no such file.")
    try:
        with open_container(source) as container:
            mapper = ObjectMapper(parts_by_name, container.file_size, drop_undeclared=container.version == 1)
            decoder = Format1Decoder(container, mapper) if container.version == 1 else Decoder(container)
            return mapper.from_records(decoder.decode(container.read_description()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except PermissionError:
        raise InputError(f"{path}: you do not have permission to read it.") from None
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError) as error:
        raise InputError(f"{path}: the file is truncated or damaged ({error}).") from error
