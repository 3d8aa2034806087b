"""Judge a fit's status with NumPy and SciPy, sharing no code with jaxlin."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

DELTA, DF, SIZE, SHAPE, LEVEL, CLASSES = 1.345, 4.0, 2.0, 2.0, 0.8, 3
EXCESS = 1e-8  # how far above the minimum an objective may lie, relative to its size
LINEAR_EXCESS = 1e-6  # the same, as measured by a linear program
NULL = 1e-10  # a singular value or eigenvalue that is zero, relative to the largest


class Problem(NamedTuple):
    """Every problem has an intercept.

    `scale` is that of the noise, or 1 where there is none. `trials` is each row's number of trials
    or its precision, or else 1. A binomial `y` is the share of successes.
    """

    name: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    trials: np.ndarray
    precision: np.ndarray
    scale: float


def _bernoulli(score, y):
    sign, wrong = 2 * y - 1, special.expit((1 - 2 * y) * score)
    return np.logaddexp(0, -sign * score), -sign * wrong, wrong * special.expit(sign * score)


def _binomial(score, y):
    return tuple(
        y * a + (1 - y) * b for a, b in zip(*(_bernoulli(score, k) for k in (1, 0)), strict=True)
    )


def _probit(score, y):
    sign, loss = 2 * y - 1, -special.log_ndtr((2 * y - 1) * score)
    mills = np.exp(stats.norm.logpdf(score) + loss)
    return loss, -sign * mills, mills * (mills + sign * score)


def _poisson(score, y):
    mean = np.exp(np.minimum(score, 100))
    return mean - y * score - y + special.xlogy(y, y), mean - y, mean


def _negative_binomial(score, y):
    """As the failures before success number `SIZE`, less the least that the loss can be."""
    share = y / (y + SIZE)
    loss, slope, curvature = (part * (y + SIZE) for part in _binomial(score - np.log(SIZE), share))
    return loss + special.xlogy(y, share) + SIZE * np.log1p(-share), slope, curvature


def _gamma(score, y):
    t = np.minimum(np.log(y) - score, 100)
    return SHAPE * (np.expm1(t) - t), -SHAPE * np.expm1(t), SHAPE * np.exp(t)


def _gaussian(score, y):
    return (score - y) ** 2 / 2, score - y, np.ones_like(y)


def _kinked(name, score, y):
    slope = np.where(score > y, KINKS[name][1], -KINKS[name][0])
    return slope * (score - y), slope, np.zeros_like(y)


def _categorical(score, y):
    """For the scores of all classes but the first, which is held at 0."""
    log_p, own = special.log_softmax(np.c_[0 * y, score], axis=1), y[:, None] == np.arange(CLASSES)
    p = np.exp(log_p[:, 1:])
    return -log_p[own], p - own[:, 1:], p[:, :, None] * (np.eye(CLASSES - 1) - p[:, None])


def _student_t(score, y):
    r, v = score - y, DF + (score - y) ** 2
    return (DF + 1) / 2 * np.log(v / DF), (DF + 1) * r / v, (DF + 1) * (DF - r**2) / v**2


def _huber(score, y):
    r = score - y
    return special.huber(DELTA, r), np.clip(r, -DELTA, DELTA), 1.0 * (abs(r) <= DELTA)


KINKS = {"laplace": (1, 1), "quantile": (LEVEL, 1 - LEVEL)}  # what a unit above and below costs
LABELS, COUNTS = ("bernoulli", "probit", "binomial"), ("poisson", "negative_binomial")

# Each row's loss, slope and curvature in the score, for noise of scale 1.
LOSSES = {
    "gaussian": _gaussian,
    "bernoulli": _bernoulli,
    "probit": _probit,
    "poisson": _poisson,
    "student_t": _student_t,
    "huber": _huber,
    "laplace": partial(_kinked, "laplace"),
    "quantile": partial(_kinked, "quantile"),
    "weighted_gaussian": _gaussian,
    "binomial": _binomial,
    "negative_binomial": _negative_binomial,
    "gamma": _gamma,
    "categorical": _categorical,
}


class Objective:
    """A problem on its rows of positive weight, in units where the noise and each column are 1."""

    def __init__(self, problem: Problem) -> None:
        live = problem.weights > 0
        Z = np.column_stack([problem.X, np.ones(len(live))])[live]
        precision = np.append(problem.precision, 0) * problem.scale**2
        size = np.sqrt(np.mean(Z**2, axis=0) + precision)
        size[size == 0] = 1
        self.name, self.units = problem.name, size / problem.scale
        self.weights = (problem.weights * problem.trials)[live]
        self.Z, self.precision = Z / size, precision / size**2
        self.y, self.offset = problem.y[live] / problem.scale, problem.offset[live] / problem.scale
        _, singular, axes = np.linalg.svd(np.vstack([self.Z, np.diag(self.precision**0.5)]), False)
        kept = singular > NULL * singular[0]
        self.basis, self.full_rank = axes[kept].T / singular[kept], kept.all()

    def at(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The value, gradient and Hessian; the last two along `basis`, which skips a null space."""
        loss, slope, curvature = LOSSES[self.name](self.Z @ theta + self.offset, self.y)
        gradient = self.Z.T @ (self.weights * slope) + self.precision * theta
        hessian = self.Z.T * (self.weights * curvature) @ self.Z + np.diag(self.precision)
        value = self.weights @ loss + self.precision @ theta**2 / 2
        return value, self.basis.T @ gradient, self.basis.T @ hessian @ self.basis

    def gains(self) -> tuple[np.ndarray, np.ndarray]:
        """What each direction does for each row, and whether the row can gain for ever."""
        if self.name not in LABELS + COUNTS:
            return self.Z, np.zeros(len(self.y), bool)
        extreme = (self.y == 0) | ((self.y == 1) & (self.name in LABELS))
        return self.Z * np.where(self.y > 0, 1, -1)[:, None], extreme


class OfClasses(Objective):
    """The same for softmax. θ has a column for each class but the first."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.precision = np.repeat(self.precision, CLASSES - 1)
        self.units = np.repeat(self.units, CLASSES - 1)
        self.basis = np.kron(self.basis, np.eye(CLASSES - 1))

    def at(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loss, slope, curvature = _categorical(self.Z @ theta.reshape(-1, CLASSES - 1), self.y)
        gradient = (self.Z.T * self.weights @ slope).ravel() + self.precision * theta
        hessian = np.einsum("i,ia,ikl,ib->akbl", self.weights, self.Z, curvature, self.Z)
        hessian = hessian.reshape(len(theta), -1) + np.diag(self.precision)
        value = self.weights @ loss + self.precision @ theta**2 / 2
        return value, self.basis.T @ gradient, self.basis.T @ hessian @ self.basis

    def gains(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of each row's own class against each class."""
        classes = np.eye(CLASSES)[:, 1:]
        gains = np.einsum("ia,ijk->ijak", self.Z, classes[self.y.astype(int), None] - classes)
        return gains.reshape(-1, len(self.precision)), np.ones(CLASSES * len(self.y), bool)


def is_separable(f: Objective) -> bool:
    """Whether some direction that the prior leaves free helps a row and harms none."""
    gain, unbounded = f.gains()
    gain = gain[:, f.precision == 0]
    limits = optimize.LinearConstraint(gain, 0, 1.0 * unbounded)  # other scores must stay put
    best = optimize.milp(-gain.sum(axis=0), constraints=limits, bounds=(-np.inf, np.inf))
    return bool(unbounded.any() and -best.fun > 0.5)


def smooth_excess(f: Objective, theta: np.ndarray) -> float:
    """How much lower a trust-region method gets, from the origin or from `theta` itself."""

    def lowest(start: np.ndarray) -> float:
        return optimize.minimize(
            lambda step: f.at(start + f.basis @ step)[:2],
            np.zeros(f.basis.shape[1]),
            jac=True,
            hess=lambda step: f.at(start + f.basis @ step)[2],
            method="trust-ncg",
            options={"gtol": 1e-9, "maxiter": 300},
        ).fun

    return f.at(theta)[0] - min(lowest(theta), lowest(0 * theta))


def absolute_excess(f: Objective, theta: np.ndarray) -> float:
    """The same by a linear program. A convex objective keeps its minimisers when the prior is
    replaced by its tangent there; a step may then go one prior standard deviation."""
    residual, n = f.y - f.offset - f.Z @ theta, len(f.y)
    bounds = [(-(p**-0.5), p**-0.5) if p else (None, None) for p in f.precision]
    best = optimize.linprog(
        np.concatenate([f.precision * theta, *np.outer(KINKS[f.name], f.weights)]),
        A_eq=np.hstack([f.Z, np.eye(n), -np.eye(n)]),
        b_eq=residual,
        bounds=bounds + 2 * n * [(0, None)],
    )
    return f.weights @ LOSSES[f.name](0, residual)[0] - best.fun


def local_excess(f: Objective, theta: np.ndarray) -> float:
    """What a Newton step would gain, or `inf` unless the Hessian is positive definite."""
    _, gradient, hessian = f.at(theta)
    eigenvalues, axes = np.linalg.eigh(hessian)
    strict = eigenvalues[0] > NULL * eigenvalues[-1]
    return np.sum((gradient @ axes) ** 2 / eigenvalues) / 2 if strict else np.inf


def fault(problem: Problem, status: str, params: np.ndarray) -> str | None:
    """What is false about a status, by name, and its coefficients and intercept; or `None`."""
    f = (OfClasses if problem.name == "categorical" else Objective)(problem)
    if is_separable(f):
        return None if status == "SEPARABLE" else f"{status}, but the data are separable"
    if status not in ("CONVERGED", "RANK_DEFICIENT"):
        return f"{status}, but there is a minimum"
    measure, allowed = {
        **dict.fromkeys(KINKS, (absolute_excess, LINEAR_EXCESS)),
        "student_t": (local_excess, EXCESS),
    }.get(problem.name, (smooth_excess, EXCESS))
    theta = params * f.units
    if not (excess := measure(f, theta) / (1 + f.at(theta)[0])) <= allowed:
        return f"{status}, but the objective can fall by {excess:.1e} of itself"
    if status == "CONVERGED" and not f.full_rank:
        return "CONVERGED, but the columns are dependent"
    if status == "RANK_DEFICIENT" and f.full_rank and problem.name not in ("huber", *KINKS):
        return "RANK_DEFICIENT, but the minimiser is unique"
    return None
