"""Reading and writing of shape data."""

from preshape.io.atomic import atomic_write
from preshape.io.dataset import Dataset
from preshape.io.reader import read
from preshape.io.writer import write, write_mesh, write_table

__all__ = ["Dataset", "atomic_write", "read", "write", "write_mesh", "write_table"]
