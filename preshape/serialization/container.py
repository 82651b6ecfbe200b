"""The NetCDF container.

The group ``preshape`` holds a JSON description and one byte buffer with all arrays. DataTrees are ordinary groups,
and a model's ``posterior_`` is at the root, where ArviZ and xarray expect it.
"""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from preshape import __version__
from preshape.errors import InputError
from preshape.io.atomic import atomic_write

FORMAT_VERSION = 2
GROUP = "preshape"
_VERSION_ATTRIBUTE = "preshape_format"
_USER_BLOCK_BYTES = 512
_MAX_ALLOCATION_RATIO = 8  # nothing is compressed, and a valid file's bytes are each read and copied about once


def write_container(
    path: str | os.PathLike[str],
    description: Any,
    arrays: bytearray,
    groups: dict[str, xr.Dataset],
    overwrite: bool,
    header: bytes,
) -> None:
    """Write the file atomically. ``header`` goes in the HDF5 user block, which precedes the superblock."""
    with atomic_write(path, overwrite) as temporary_path:
        with h5netcdf.File(temporary_path, "w", userblock_size=_USER_BLOCK_BYTES if header else None) as file:
            file.attrs.update({_VERSION_ATTRIBUTE: FORMAT_VERSION, "preshape_version": __version__})
            group = file.create_group(GROUP)
            # One byte of padding, because NetCDF takes a length of zero to mean unlimited.
            for name, content in (("description", json.dumps(description).encode()), ("arrays", arrays + b"\0")):
                dimension = f"{name}_byte"
                group.dimensions[dimension] = len(content)
                group.create_variable(name, (dimension,), data=np.frombuffer(content, np.uint8), fletcher32=True)
        for name, dataset in groups.items():
            dataset.to_netcdf(temporary_path, mode="a", group=name, engine="h5netcdf")
        with temporary_path.open("r+b") as stream:
            stream.write(header)


class Container:
    """Read access to an untrusted file: only its own bytes, and allocations in proportion to its size."""

    def __init__(self, file: h5py.File) -> None:
        self.file, self.file_size = file, file.id.get_filesize()
        self.allocated_bytes = 0
        self.version = np.asarray(file.attrs[_VERSION_ATTRIBUTE]).item()
        if self.version not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"it has format {self.version}, not 1 to {FORMAT_VERSION}; upgrade preshape to load it.")

    def reserve(self, shape: tuple[int, ...], item_size: int) -> None:
        """Count an array against the allocation limit. Empty axes count as 1, since a reduction would remove them."""
        self.allocated_bytes += math.prod(max(length, 1) for length in (*shape, item_size))
        if self.allocated_bytes > _MAX_ALLOCATION_RATIO * self.file_size:
            raise ValueError(f"it declares more than {_MAX_ALLOCATION_RATIO} times its own size in data")

    def read_variable(self, name: str) -> np.ndarray:
        """Read a numeric variable without following a link, external storage or a filter plugin."""
        node = self.file
        for component in name.strip("/").split("/"):
            if not isinstance(node.get(component, getlink=True), h5py.HardLink):
                raise ValueError(f"{name} is missing, or is a soft or external link")
            node = node[component]
        properties = node.id.get_create_plist()
        filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
        if node.external or node.is_virtual or filters - {h5py.h5z.FILTER_FLETCHER32} or node.dtype.kind not in "iuf":
            raise ValueError(f"{name} is not an uncompressed numeric array stored in this file")
        self.reserve(tuple(map(max, node.shape, node.chunks or node.shape, strict=True)), node.dtype.itemsize)
        return np.asarray(node[()])

    def read_description(self) -> Any:
        return json.loads(self.read_variable(f"{GROUP}/description").tobytes())


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    """Open a file that `write_container` wrote, in any format version."""
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if _VERSION_ATTRIBUTE in file.attrs:
                yield Container(file)
                return
    raise InputError("it is not a model saved by preshape.")
