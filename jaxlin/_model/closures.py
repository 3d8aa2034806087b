"""Traced values that a user's density closes over, made into hyperparameters.

A density is a key to compiled programs and is called by rules for derivatives, so a transformation
cannot follow a value into its closure. It can follow one in `hyper`.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin._jax.pytree import traced
from jaxlin._jax.stages import conventional
from jaxlin._jax.tracing import all_lanes, innermost, transformed
from jaxlin._model.hyper import hyperparameter
from jaxlin._warnings import warn

BUILT_IN = f"{__package__}.families"
ON_A_MESH = (
    "log_prob closes over a value that vmap or grad varies, which inside shard_map they cannot "
    "follow into a fit. Make it an argument of log_prob, and pass it in hyper={...}."
)


class Signature(NamedTuple):
    """The shapes of a function's arguments, and any numbers it takes by name beside `hyper`."""

    shapes: tuple[tuple[int, ...], ...]
    more: tuple[str, ...] = ()


def opened(owner: Any, **signatures: Signature) -> Any:
    """A likelihood or a prior, whose named functions find in `hyper` what they closed over."""
    if not transformed():
        return owner
    functions = {k: fn for k in signatures if (fn := getattr(owner, k)) is not None}
    names: dict[int, str] = {}
    closed: dict[str, Any] = {}

    def name_of(value: Any) -> str:
        name = names.setdefault(id(value), f"_closed_{len(owner.hyper) + len(names)}")
        closed[name] = value
        return name

    changed = {k: _opened(fn, signatures[k], owner.hyper, name_of) for k, fn in functions.items()}
    if not closed:
        return owner
    if jax.sharding.get_abstract_mesh().manual_axes:  # a trace fixes which arguments vary
        if any(innermost(value) is not value for value in closed.values()):
            warn(ON_A_MESH)
        return owner
    for k, fn in changed.items():
        fn.__name__ = getattr(functions[k], "__name__", "custom")
    hyper = owner.hyper | {name: hyperparameter(name, value) for name, value in closed.items()}
    return owner.replace(hyper=hyper, **changed)


def _opened(fn: Callable, signature: Signature, hyper: dict, name_of: Callable) -> Callable:
    """`fn`, or if it closes over tracers its trace, which then holds their names instead."""
    given = {name: np.shape(value) for name, value in hyper.items()}
    given |= dict.fromkeys(signature.more, ())

    def ignoring(*args: Any, **values: Any) -> Any:
        return fn(*args, **{name: values[name] for name in given})

    if not _may_close(fn):
        return ignoring
    shapes = [*signature.shapes, *given.values()]
    count = len(signature.shapes)

    def flat(*arrays: Any) -> Any:
        return jnp.asarray(fn(*arrays[:count], **dict(zip(given, arrays[count:], strict=True))))

    dtype = jnp.result_type(float)
    examples = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    try:
        trace = jax.make_jaxpr(conventional(flat))(*examples)
    except Exception:  # only a verb that uses the function should fail
        return ignoring
    if not any(map(_varies, trace.consts)):
        return ignoring
    program, held = trace.jaxpr, [name_of(c) if _varies(c) else c for c in trace.consts]

    def reading(*args: Any, **values: Any) -> Any:
        consts = [
            jnp.asarray(values[c], var.aval.dtype) if isinstance(c, str) else c
            for c, var in zip(held, program.constvars, strict=True)
        ]
        arrays = [jnp.asarray(a, dtype) for a in (*args, *(values[name] for name in given))]
        return jax.core.eval_jaxpr(program, consts, *arrays)[0]

    return reading


def _may_close(fn: Any) -> bool:
    if not inspect.isfunction(fn):
        return True
    held = fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__
    return bool(held) and not str(fn.__module__).startswith(BUILT_IN)


def _varies(value: Any) -> bool:
    """Hyperparameters are floats, so a random key or a large integer is best left where it is."""
    if not traced(value):
        return False
    whole = jnp.issubdtype(value.dtype, jnp.signedinteger) or value.dtype == bool
    return jnp.issubdtype(value.dtype, jnp.floating) or (whole and all_lanes(value) is not value)
