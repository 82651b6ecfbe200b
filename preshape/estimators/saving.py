"""``model.save`` and ``load``; `preshape.serialization` defines the file format."""

import os
from collections.abc import Iterable
from typing import Any

from preshape.errors import InputError
from preshape.serialization import read_state, write_state


class Saveable:
    """Gives a scikit-learn estimator a ``save`` method; ``load`` reads the file back."""

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the fitted model to one NetCDF file, which ``preshape.load`` reads."""
        if not _is_fitted(self):
            raise InputError(f"This {type(self).__name__} is not fitted; call fit before save.")
        write_state(path, self, overwrite)


def load(path: str | os.PathLike[str], parts: Iterable[Any] = ()) -> Any:
    """Read the model that ``save`` wrote to ``path``, in this or any earlier release.

    Args:
        path: The saved file.
        parts: Your own classes and functions that the model uses, such as ``[MyLikelihood]``. A file names them but
            holds no code, and cannot cause an import outside preshape.
    """
    model = read_state(path, parts)
    if not isinstance(model, Saveable) or not _is_fitted(model):
        raise InputError(f"{path} holds a checkpoint or other state, not a fitted model.")
    return model


def _is_fitted(model: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True
