"""The functions that a formula may call."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, C

from jaxlin._input.limits import check_size
from jaxlin.frames._arithmetic import floats

STATEFUL = {n for n, f in TRANSFORMS.items() if hasattr(f, "__is_stateful_transform__")} - {"Q"}
LOGICAL = ("logical", "bitwise", "invert", "equal", "not_equal")  # these ufuncs need no floats
FROM_R = {
    "factor": "C",
    "ns": "cr",
    "ifelse": "np.where",
    "pmin": "np.minimum",
    "pmax": "np.maximum",
}


def categories(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Any:
    """Formulaic's `C`, but a whole number is the level 4, never 4.0, whatever its dtype."""
    if isinstance(contrasts, pd.Series):
        raise ValueError("C takes one column. To cross two, write C(a):C(b).")
    values = pd.Series(data)
    if values.dtype == "category":
        values = values.cat.remove_unused_categories()
    elif values.dtype == float and ((values % 1 == 0) & (values.abs() < 2**63)).all():
        values = values.astype(np.int64)
    return C(values, contrasts, levels=levels, **options)


def side_by_side(*columns: Any) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(*(floats(column, False) for column in columns)))


FUNCTIONS: dict[str, Any] = TRANSFORMS | {
    "C": categories,
    "cbind": side_by_side,
    "pair": side_by_side,
    "exp10": lambda x: 10.0**x,  # formulaic's is x**10
}
SCALING = FUNCTIONS["scale"], FUNCTIONS["standardize"]


def call(function: Callable, args: list, options: dict, state: dict, learning: bool) -> Any:
    """Call a function on numbers, with the `state` that it learns, unless its result is absurd."""
    if isinstance(function, np.ufunc) and len(args) > function.nin:  # it would write to the rest
        raise ValueError(f"{function.__name__} has too many arguments. Nest several calls.")
    stateful = any(function is FUNCTIONS[name] for name in STATEFUL)
    if stateful or (isinstance(function, np.ufunc) and not function.__name__.startswith(LOGICAL)):
        args = [floats(arg, learning) for arg in args]
    if not (stateful or function is categories or function is FUNCTIONS["hashed"]):
        return function(*args, **options)
    given = inspect.signature(function).bind(*args, **options).arguments
    levels = range(k) if isinstance(k := given.get("levels"), int) else k
    width = max(len(() if levels is None else levels), given.get("df") or 0, given.get("degree", 0))
    x, remedy = next(iter(given.values())), "Ask for fewer columns."
    check_size((max(len(x), width), width), np.dtype(float), purpose="It", remedy=remedy)
    if learning and function is FUNCTIONS["poly"] and not given.get("raw"):
        _check_degree(x, width)
    if learning and function in SCALING and len(given) == 1 and np.ptp(x, axis=0).min() == 0:
        raise ValueError("All rows have one value, so there is no spread to divide by.")
    if learning and function is FUNCTIONS["bs"] and given.get("knots") is not None:
        options = given | {"knots": _knots(**given)}
        args = [options.pop("x")]
    if function is FUNCTIONS["bs"] and state and "extrapolation" not in given:
        _check_inside(x, state["lower_bound"], state["upper_bound"])
    if stateful:
        return function(*args, **options, _state=state)
    values = function(*args, **options)
    values._self_levels = levels  # formulaic's proxy keeps attributes that begin so
    return values


def _knots(x: Any, knots: Any, lower_bound: Any = None, upper_bound: Any = None, **_: Any) -> list:
    """Formulaic takes them on trust, and out of order they give no spline."""
    low = np.nanmin(x) if lower_bound is None else lower_bound
    high = np.nanmax(x) if upper_bound is None else upper_bound
    if not all(low <= knot <= high for knot in knots):
        raise ValueError(
            f"The knots must lie between {low:g} and {high:g}. Drop the others, or give a "
            "lower_bound and an upper_bound beyond them."
        )
    return sorted(knots)


def _check_inside(x: Any, low: float, high: float) -> None:
    x = np.asarray(x)
    if len(outside := x[(x < low) | (x > high)]):
        raise ValueError(
            f"{outside[0]:g} lies beyond the spline's bounds, {low:g} to {high:g}. Make the design "
            'with a wider lower_bound and upper_bound, or extrapolation="extend" or "clip".'
        )


def declared_levels(values: Any) -> Collection | None:
    """The `levels` that were given to `C` or `hashed`."""
    return getattr(values, "_self_levels", None)


def _check_degree(x: Any, degree: int) -> None:
    """Beyond that degree, orthogonal polynomials are rounding noise."""
    if degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"The degree must be below the number of distinct values, {distinct}.")


def hint(name: str) -> str:
    """What to write for a function that formulas do not have."""
    known = FROM_R.get(name, f"np.{name}" if hasattr(np, name) else None)
    return f"There is no function {name!r}." + (f" Write {known}(...)." if known else "")
