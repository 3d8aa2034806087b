"""The thresholds that several methods share, from the dtype's epsilon."""

from typing import Any, NamedTuple

import jax.numpy as jnp


class Tolerances(NamedTuple):
    """Relative sizes. The comments give float64's, then float32's."""

    eps: float  # 2e-16, 1e-7
    half: float  # 1e-8, 3e-4: half of the digits
    rank: float  # 4e-8, 6e-4: a whitened restriction's singular value that counts as none
    null: float  # 5e-7, 2e-3: a share of variance in a null space that counts as none
    least_squares: float  # 2e-12, 1e-4: the error in norm that the fast method may leave
    factor: float  # 2e-9, 2e-4: the error that a fast factorisation may have
    complement: float  # 1e-8, 6e-4: a `1 − leverage` that such an error could account for
    derivative: float  # 5e-7, 2e-3: `factor`, for a derivative under `fast()`
    resolved: float  # 4e-10, 7e-5: a scaled Hessian's least eigenvalue that steps can resolve
    newton_step: float  # 2e-5, 8e-3: a last Newton step, which leaves about its square
    quasi_newton_step: float  # 4e-8, 6e-4: a last L-BFGS step, which leaves about a tenth
    careful_step: float  # 5e-7, 2e-3: a Newton step with one more after it
    descent: float  # 2e-9, 2e-4: the distance left to a first-order method
    tie: float  # 3e-13, 3e-6: a change in margin, or a slope along a face, that counts as none
    cancelled: float  # 2e-12, 6e-6: a sandwich's variance, over a typical one, that is rounding
    flat: float  # 1e-8, 3e-4: the curvature, over the slope squared, added to a straight loss
    kink: float  # 2e-12, 6e-6: the width to which a kink is narrowed
    mask: float  # 7e7, 3e3: an offset that no intercept could undo and keep its digits
    tame: float  # 1e77, 4e9: a value in a row of weight 0 whose powers cannot overflow


def tolerances(like: Any) -> Tolerances:
    eps = float(jnp.finfo(like.dtype).eps)
    return Tolerances(
        eps=eps,
        half=eps**0.5,
        rank=eps**0.47,
        null=eps**0.4,
        least_squares=min(1e4 * eps, 1e-4),
        factor=eps**0.55,
        complement=4 * eps**0.55,
        derivative=eps**0.4,
        resolved=eps**0.6,
        newton_step=eps**0.3,
        quasi_newton_step=eps**0.47,
        careful_step=eps**0.4,
        descent=eps**0.55,
        tie=eps**0.8,
        cancelled=eps**0.75,
        flat=eps**0.5,
        kink=eps**0.75,
        mask=eps**-0.5,
        tame=float(jnp.finfo(like.dtype).max) ** 0.25,
    )
