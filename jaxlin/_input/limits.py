"""Refusing at once what clearly cannot fit in memory."""

import math

import numpy as np

# One matrix of this size means a working set several times larger, and hours of arithmetic.
LARGEST_MATRIX_BYTES = 8 * 2**30


def check_size(shape: tuple[int, ...], dtype: np.dtype, *, purpose: str, remedy: str) -> None:
    size = math.prod(shape) * dtype.itemsize
    if size > LARGEST_MATRIX_BYTES:
        dimensions = " × ".join(f"{length:,}" for length in shape)
        raise ValueError(f"{purpose} needs a {dimensions} matrix of {size / 1e9:,.0f} GB. {remedy}")
