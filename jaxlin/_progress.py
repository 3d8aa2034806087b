"""A progress bar that stays out of the way."""

from typing import Any

QUIET_SECONDS = 2


def progress_bar(wanted: bool | None, total: int | None, unit: str, title: str = "") -> Any:
    """With `wanted=None` the bar appears only once the work has proved long."""
    from tqdm import tqdm  # here, so that a script with no long work does not wait for it

    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        leave=False,
        disable=wanted is False,
        delay=0 if wanted else QUIET_SECONDS,
    )
