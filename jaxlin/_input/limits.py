"""Refusing at once what clearly cannot fit in memory."""

import math
from decimal import Decimal

import jax
import numpy as np

# One matrix of this size means a working set several times larger, and hours of arithmetic.
LARGEST_MATRIX_BYTES = 8 * 2**30


def check_size(shape: tuple[int, ...], dtype: np.dtype, *, purpose: str, remedy: str) -> None:
    """Raise if an array would be too large. Call it before making anything of that size."""
    if any(map(jax.export.is_symbolic_dim, shape)):
        return
    shape = tuple(map(int, shape))  # NumPy's integers would overflow
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > LARGEST_MATRIX_BYTES:
        raise ValueError(
            f"{purpose} needs a {' × '.join(map(_figure, shape))} matrix of {_gigabytes(size)}, "
            f"and the limit is {_gigabytes(LARGEST_MATRIX_BYTES)}. {remedy}"
        )


def check_count(count: int, limit: int, things: str, *, purpose: str, remedy: str) -> None:
    """Raise if there would be too many of something that Python makes one at a time."""
    if count > limit:
        raise ValueError(
            f"{purpose} needs {_figure(int(count))} {things}, and the limit is {limit:,}. {remedy}"
        )


def _figure(number: int) -> str:
    return f"{number:,}" if number < 10**15 else f"{Decimal(number):.1e}"  # beyond any float, too


def _gigabytes(size: int) -> str:
    return (
        f"{size / 1e9:.1f} GB" if size < 10**10 else f"{_figure((size + 10**9 // 2) // 10**9)} GB"
    )
