"""A helpful error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Say which extra to install if an import in the block fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of jaxlin needs {error.name}. Install the '{extra}' extra: "
            f'in a checkout of jaxlin, run pip install ".[{extra}]".',
            name=error.name,
        ) from error
