import numpy as np
import pytest

import preshape as ps
from preshape.io import atomic_write

SHAPE = np.array([[-1, -1], [1, -1], [0.1, np.pi]])


def test_replacement_is_atomic_and_requires_overwrite(save, tmp_path):
    path = save("a.csv", "old")
    with pytest.raises(ps.InputError, match="already exists"):
        ps.write(path, [SHAPE])
    with pytest.raises(KeyboardInterrupt), atomic_write(path, overwrite=True) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    ps.write(path, [SHAPE - 1], overwrite=True)
    assert path.read_text().startswith("specimen,point,x,y\n1,1,-2.0,-2.0\n")


def test_concurrently_created_file_is_kept(tmp_path):
    with pytest.raises(ps.InputError, match="already exists"), atomic_write(tmp_path / "a") as temporary_path:
        temporary_path.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"
