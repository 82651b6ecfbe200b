"""Progress bars."""

from typing import Any

from tqdm.auto import tqdm

_DELAY_SECONDS = 3


def create_progress_bar(description: str, total: int | None = None, show: bool | None = None) -> Any:
    """A bar that appears after a delay: in terminals and notebooks if ``show`` is None, else as ``show`` says."""
    disable = None if show is None else not show
    return tqdm(desc=description, total=total, delay=_DELAY_SECONDS, leave=False, disable=disable)
