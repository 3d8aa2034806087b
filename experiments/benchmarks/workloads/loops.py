"""Tiny fits inside a caller's own program, with `fast()`, against JAX written by hand."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

import jaxlin as jl
from experiments.benchmarks.workloads.common import Setting, Workload

ARMS = 10


def by_hand(fn: Any, arguments: tuple) -> dict[str, Any]:
    jitted, placed = jax.jit(fn), cache(lambda: jax.device_put(arguments))
    return {"JAX by hand": lambda: jitted(*placed())}


def few_shot(setting: Setting) -> Workload:
    """The gradient of the query loss in the support features, through 16 ridge heads."""
    rng, tasks = np.random.default_rng(setting.seed), int(16 * setting.lanes)
    n, d = int(25 * setting.rows), int(64 * setting.features)
    support, query = rng.normal(size=(2, tasks, n, d)).astype(setting.dtype)
    Y = np.eye(5, dtype=setting.dtype)[np.arange(n) % 5]

    def ours(X: Any, Y: Any) -> Any:
        model = jl.Model(jl.gaussian(1.0), jl.gaussian_prior(1.0), intercept=False)
        return jax.vmap(lambda y: jl.fit(model, X, y, solver=jl.fast()).coef, 1, 1)(Y)

    def dual(X: Any, Y: Any) -> Any:
        return X.T @ jnp.linalg.solve(X @ X.T + jnp.eye(n, dtype=X.dtype), Y)

    def loss(head: Any, support: Any, query: Any, Y: Any) -> Any:
        return jnp.mean((query @ jax.vmap(head, (0, None))(support, Y) - Y) ** 2)

    arguments = (support, query, Y)
    peers = by_hand(jax.grad(partial(loss, dual)), arguments)
    return Workload(jax.jit(jax.grad(partial(loss, ours))), arguments, peers, 1e-8)


def thompson(setting: Setting) -> Workload:
    """A linear bandit. Draws depend on the factorisation, so only the mean reward can agree."""
    rng, rounds = np.random.default_rng(setting.seed), int(1000 * setting.rows)
    d, dtype = int(20 * setting.features), setting.dtype
    arms = rng.normal(size=(rounds, ARMS, d))
    rewards = arms @ rng.normal(size=d) + rng.normal(size=(rounds, ARMS))

    def ours(prior: Any, x: Any, reward: Any, key: Any) -> Any:
        model = jl.Model(jl.gaussian(1.0), prior, intercept=False)
        belief = jl.posterior(model, x[None], reward[None], solver=jl.fast())
        return belief.as_prior(), belief.sample(key, 1).coef[0]

    def update(state: Any, x: Any, reward: Any, key: Any) -> Any:
        precision, moment = state[0] + jnp.outer(x, x), state[1] + reward * x
        root, noise = jnp.linalg.cholesky(precision), jax.random.normal(key, (d,), dtype)
        whitened = solve_triangular(root, moment, lower=True) + noise
        return (precision, moment), solve_triangular(root, whitened, lower=True, trans=1)

    def play(learn: Any, start: Any, arms: Any, rewards: Any) -> Any:
        def turn(carry: Any, offer: Any) -> Any:
            arms, rewards, key = offer
            state, coef = learn(*carry, key)
            pick = jnp.argmax(arms @ coef)
            return (state, arms[pick], rewards[pick]), rewards[pick]

        keys = jax.random.split(jax.random.key(setting.seed), rounds)
        nothing_seen = start(jnp.eye(d, dtype=dtype)), jnp.zeros(d, dtype), jnp.zeros((), dtype)
        return jax.lax.scan(turn, nothing_seen, (arms, rewards, keys))[1].mean()

    arguments = (arms.astype(dtype), rewards.astype(dtype))
    peers = by_hand(partial(play, update, lambda eye: (eye, 0 * eye[0])), arguments)
    played = partial(play, ours, lambda eye: jl.correlated_prior(eye))
    return Workload(jax.jit(played), arguments, peers, 5e-2)
