"""What a traced function would cost to compile and to run, read from its jaxpr.

Work is counted in equations compiled, since a first call is nearly all compiling.
"""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

PROGRAM = 8  # what it takes to compile a program, however short
DISPATCH = 0.5  # what it takes Python to send one call through `vmap`


def is_quicker_in_stages(jaxpr: Jaxpr, chunks: int) -> bool:
    """Whether plain `vmap` is quicker than one program, over this many chunks.

    It spares the branches, which hold the solvers' fallbacks. But each distinct call in the
    function becomes a program of its own, and Python makes every call again for every chunk.
    """
    distinct = {(str(e.primitive), *(str(v.aval) for v in e.invars)) for e in jaxpr.eqns}
    spared = sum(_in_branches(eqn) for eqn in jaxpr.eqns)
    return spared > PROGRAM * len(distinct) + DISPATCH * (len(jaxpr.eqns) + 100) * chunks


def _in_branches(eqn: JaxprEqn) -> int:
    count = _equations if eqn.primitive.name == "cond" else _in_branches
    return sum(count(inner) for jaxpr in _nested(eqn) for inner in jaxpr.eqns)


def _equations(eqn: JaxprEqn) -> int:
    return 1 + sum(_equations(inner) for jaxpr in _nested(eqn) for inner in jaxpr.eqns)


def peak_bytes(jaxpr: Jaxpr) -> int:
    """The most memory that intermediate values hold at once, if the compiler fuses none."""
    last_use = {v: i for i, e in enumerate(jaxpr.eqns) for v in e.invars if isinstance(v, Var)}
    last_use |= {v: len(jaxpr.eqns) for v in jaxpr.outvars if isinstance(v, Var)}
    freed, live, peak = [0] * (len(jaxpr.eqns) + 1), 0, 0
    for i, eqn in enumerate(jaxpr.eqns):
        made = [size_in_bytes(v.aval) for v in eqn.outvars]
        peak = max(peak, live + max([sum(made), *map(peak_bytes, _nested(eqn))]))
        for variable, size in zip(eqn.outvars, made, strict=True):
            freed[last_use.get(variable, i)] += size
        live += sum(made) - freed[i]
    return peak


def size_in_bytes(array: Any) -> int:
    return array.size * array.dtype.itemsize if hasattr(array, "dtype") else 0


def _nested(eqn: JaxprEqn) -> Iterator[Jaxpr]:
    for value in eqn.params.values():
        for part in value if isinstance(value, tuple) else (value,):
            if isinstance(part, ClosedJaxpr | Jaxpr):
                yield part.jaxpr if isinstance(part, ClosedJaxpr) else part
