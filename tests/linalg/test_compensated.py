from fractions import Fraction

import jax
import numpy as np
import pytest

from jaxlin._linalg import compensated
from jaxlin._linalg.compensated import pair


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dot_product_has_twice_the_digits_under_full_optimisation(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 500)).astype(dtype)
    dot = jax.jit(
        lambda a, b: compensated.total(compensated.multiply(pair(a), pair(b)), 0),
        compiler_options={"xla_backend_optimization_level": 3},
    )
    exact = sum(Fraction(float(u)) * Fraction(float(v)) for u, v in zip(a, b, strict=True))
    error = sum(Fraction(float(part)) for part in dot(a, b)) - exact
    assert abs(error) < 1000 * float(np.finfo(dtype).eps) ** 2
