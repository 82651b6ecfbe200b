"""Seeds from ``random_state`` arguments."""

import numpy as np

from preshape.errors import InputError

RandomState = int | np.random.Generator | np.random.RandomState | None


def to_seed(random_state: RandomState) -> int:
    """An integer seed from anything that scikit-learn accepts as ``random_state``, or from a NumPy generator."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    try:
        return int(np.random.default_rng(random_state).integers(2**31))
    except (TypeError, ValueError) as error:
        message = f"random_state must be a non-negative integer, a generator or None, not {random_state!r}"
        raise InputError(message) from error
