import warnings

import pytest

import preshape as ps


@pytest.fixture(autouse=True)
def raise_on_data_warning():
    with warnings.catch_warnings(action="error", category=ps.DataWarning):
        yield


@pytest.fixture
def save(tmp_path):
    """A function that writes text or bytes to a relative path, creating its directories."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda name, content, **options: ps.read(save(name, content), **options)
