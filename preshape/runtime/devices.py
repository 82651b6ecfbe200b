"""Device selection."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


def is_cpu_selected() -> bool:
    """Whether the calling thread's computations are placed on the CPU."""
    device = jax.default_device.value
    return (jax.default_backend() if device is None else getattr(device, "platform", device)) == "cpu"


@contextmanager
def prefer_cpu() -> Iterator[None]:
    """Run on the CPU unless ``jax.default_device`` is set. Accelerators are slower on long sequences of small steps."""
    device, platforms = jax.default_device.value, jax.config.jax_platforms  # type: ignore[attr-defined]
    if device is None and not is_cpu_selected() and (not platforms or "cpu" in platforms):
        device = jax.local_devices(backend="cpu")[0]
    with jax.default_device(device):
        yield
