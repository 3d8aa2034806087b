"""Where MAP goes on separable rows as a Gaussian prior widens. It runs in NumPy, on the host.

Each row keeps the score of its own class above that of every class it does not hold: `aᵀθ ≥ 0`,
for `θ = (coef, intercept)`. Some of these constraints *overlap*: no `θ` has them strict without
breaking another. MAP tends to `finite + t · direction` as `t → ∞`, where `finite` is the MLE of the
overlapping constraints, and `direction` is the hard-margin classifier of the rest:

    minimise ‖coef‖²,  with aᵀθ = 0 where they overlap, aᵀθ ≥ 1 elsewhere, and a free intercept.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlin._input.limits import check_size

EPS = np.finfo(float).eps
ZERO = EPS**0.6  # a length that is rounding, beside rows of length near 1
LEVER = 30  # the intercept's column, over the longest row: a proximal step gains about LEVER²
PROXIMAL_STEPS = 20


class Limit(NamedTuple):
    """Both are (d + 1, K), with the intercepts last. A class with no rows has intercept `−inf`."""

    finite: Any
    direction: Any


def limit(
    X: np.ndarray, held: np.ndarray, last: np.ndarray, reference: int | None, possible: Any = True
) -> Limit:
    """The limit of MAP.

    Args:
        X: Features, (n, d).
        held: Whether each row holds each class, (n, K). A soft label holds several.
        last: (d + 1, K) parameters that fit the overlapping constraints, as a solver's last
            iterate does. Only the part that those determine is kept.
        reference: The class whose score is fixed at 0, if any.
        possible: Whether each row could have held each class, (n, K). Its offset may rule one out.
    """
    present = held.sum(axis=0) > 0
    free = present & (np.arange(len(present)) != reference)
    finite, direction = np.zeros(last.shape), np.zeros(last.shape)
    direction[-1, ~present] = -np.inf
    own = held.argmax(axis=1)
    row, other = np.nonzero(present & (possible | held) & (np.arange(len(present)) != own[:, None]))
    if len(row) == 0:
        return Limit(finite, direction)

    centre = X.mean(axis=0)
    U, S, Vt = np.linalg.svd(X - centre, full_matrices=False)
    rank = np.sum(EPS * max(X.shape) * np.linalg.norm(X) < S)
    U, S, Vt = U[:, :rank], S[:rank], Vt[:rank]
    shape, remedy = (len(row), (rank + 1) * free.sum()), "Use smaller sizes, or leave out inf."
    check_size(shape, X.dtype, purpose="The widest margin", remedy=remedy)
    contrast = (np.eye(len(present))[own[row]] - np.eye(len(present))[other])[:, free]

    def constraints(features: np.ndarray, constant: float) -> np.ndarray:
        design = np.column_stack([features, np.full(len(X), constant)])
        return (design[row, :, None] * contrast[:, None, :]).reshape(shape)

    # Overlap does not depend on units, so it is judged on whitened features.
    whitened, overlap = constraints(U, len(X) ** -0.5), held[row, other]
    overlap, null = _overlap(whitened, overlap, interpolates=rank + 1 == len(X))
    radius = np.linalg.norm(U * S, axis=1).max() or 1.0
    units = np.repeat(np.append(radius / S, len(X) ** -0.5 / LEVER), free.sum())
    basis = np.linalg.qr(units[:, None] * null)[0]
    widest = _hard_margin(constraints(U * S / radius, LEVER)[~overlap], basis, free.sum())
    start = np.vstack([radius * Vt @ last[:-1], (last[-1] + centre @ last[:-1]) / LEVER])
    start = start[:, free].ravel()
    for result, theta in ((direction, widest), (finite, start - basis @ (basis.T @ start))):
        theta = theta.reshape(rank + 1, -1)
        result[:-1, free] = Vt.T @ theta[:-1] / radius
        result[-1, free] = LEVER * theta[-1] - centre @ result[:-1, free]
    if present.sum() > 2:
        score = X @ direction[:-1] + direction[-1]
        slack = np.where(overlap, 0, score[row, own[row]] - score[row, other] - 1)
        direction[-1, present] += _centring(slack, own[row], other, overlap, present)
    return Limit(finite, direction)


def _overlap(A: np.ndarray, known: np.ndarray, interpolates: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `A` that `Aθ ≥ 0` and the `known` equalities force to 0, and their null space.

    By Gordan's theorem some `θ` has `Aθ > 0` unless `Aᵀu = 0` for some `u ≥ 0`. The rows that such
    a `u` uses overlap, and each round removes their span.
    """
    found, null = known, np.eye(A.shape[1])
    while True:
        if found.any():
            _, S, Vt = np.linalg.svd(np.linalg.qr(A[found] @ null, mode="r"))
            null = null @ Vt[np.sum(S > ZERO) :].T
        lengths = np.linalg.norm(A @ null, axis=1)
        overlap = lengths <= ZERO * len(A) ** 0.5
        if overlap.all() or interpolates:  # which makes any scores possible
            return overlap, null
        u, distance = _dual(A[~overlap] @ null / lengths[~overlap, None], np.ones(np.sum(~overlap)))
        if distance > ZERO:
            return overlap, null
        found = np.zeros(len(A), bool)
        found[~overlap] = u > EPS**0.5 * u.max()


def _hard_margin(A: np.ndarray, basis: np.ndarray, intercepts: int) -> np.ndarray:
    """The `θ` in the span of `basis` with `Aθ ≥ 1` whose norm, without the intercepts, is least.

    Each proximal step finds the feasible point nearest to `(0, the intercepts so far)`.
    """
    G, theta, active = A @ basis, np.zeros(len(basis)), np.zeros(len(A), bool)
    for _ in range(PROXIMAL_STEPS if len(A) else 0):
        anchor = basis[-intercepts:].T @ theta[-intercepts:]
        step, active = _least_distance(G, 1 - G @ anchor, active)
        previous, theta = theta, basis @ (anchor + step)
        if np.linalg.norm(theta - previous) <= EPS**0.5 * np.linalg.norm(theta):
            break
    return theta


def _least_distance(G: np.ndarray, h: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, ...]:
    """The shortest `x` with `Gx ≥ h`, and the constraints that bind, given a guess at those."""
    inverse = np.linalg.pinv(G[active])
    x = inverse @ h[active]
    if active.any() and (G @ x >= h - EPS**0.5).all() and (x @ inverse >= 0).all():
        return x, active
    active = _dual(G, h)[0] > 0
    return np.linalg.lstsq(G[active], h[active])[0], active


def _dual(G: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, float]:
    """The `u ≥ 0` that minimises `‖(Gᵀu, hᵀu − 1)‖`, and that norm: 0 if no `x` has `Gx ≥ h`."""
    from scipy.optimize import nnls  # here, so that importing jaxlin does not wait for it

    target = np.append(np.zeros(G.shape[1]), 1)
    return nnls(np.vstack([G.T, h]), target, maxiter=30 * sum(G.shape))


def _centring(
    slack: np.ndarray, own: np.ndarray, other: np.ndarray, overlap: np.ndarray, present: np.ndarray
) -> np.ndarray:
    """Shifts to the middle of any range that the margin leaves to a class's intercept.

    `bₖ − bⱼ` may rise by the shortest path from `j` to `k`, with each constraint's slack as length.
    """
    room = np.where(np.eye(len(present)), 0, slack.max(initial=0))  # even if two never meet
    np.minimum.at(room, (own, other), np.maximum(slack, 0))
    room[other[overlap], own[overlap]] = 0
    for via in range(len(room)):
        room = np.minimum(room, room[:, via, None] + room[via])
    room = room[present][:, present]
    return (room - room.T).mean(axis=0) / 2
