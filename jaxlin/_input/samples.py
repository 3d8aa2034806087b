"""A few rows from all over a table, for checks that need only its typical sizes."""

import numpy as np

SAMPLED = 100  # rows, roughly
GOLDEN = np.uint32(2**32 * (5**0.5 - 1) / 2)  # its multiples keep in step with no period of rows


def scattered(places: np.ndarray, n: int) -> np.ndarray:
    """Those of these `places` that stand for a table of n rows. A larger n only drops some."""
    return places[places.astype(np.uint32) * GOLDEN < 2**32 * SAMPLED / max(n, 1)]
