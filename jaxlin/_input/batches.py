"""A user's batches, re-cut into chunks of one shape and checked on every pass."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.dtypes import canonicalize_dtype

from jaxlin._input.arrays import Rounding, converted, working_dtype
from jaxlin._input.data import Data, one_hot, table_of
from jaxlin._input.designs import RELEARNT, Encoded, relearnt
from jaxlin._input.samples import scattered
from jaxlin._input.tables import Table
from jaxlin._input.validity import NO_WEIGHT, check_values
from jaxlin._jax.pytree import traced
from jaxlin._jax.stages import stage
from jaxlin._labels import Names, by_name, column_names
from jaxlin._model.model import Model
from jaxlin._progress import progress_bar
from jaxlin._warnings import warn

CHUNK_ENTRIES = 2**21
CHUNK_ROWS = (2**12, 2**15)  # the least and the most
FRESH = "batches must be a function that returns a fresh iterator of the same rows on each call"
UNTRACEABLE = (
    "Python drives fit_stream's passes, so it cannot run under jit, vmap, grad or sweep. Pass a "
    "list of models, which share the passes, or use fit on rows in memory."
)


class Batches:
    """Each iteration is one pass, which yields `Data` of a fixed shape, padded with weight 0."""

    def __init__(
        self, source: Callable[[], Iterable], models: list[Model], progress: bool | None
    ) -> None:
        if not callable(source):
            raise TypeError(
                f"{FRESH}, not a {type(source).__name__}: a fit takes several passes, and an "
                "iterator is spent after one. Pass `lambda: iter(parts)` or a generator function."
            )
        if len({(m.likelihood.score_shape, m.likelihood.target_shape) for m in models}) > 1:
            raise ValueError(
                "Models that share a stream need the same number of scores and of targets a row. "
                "Call fit_stream once for each kind."
            )
        self.source, self.models, self.progress = source, models, progress
        self.passes = 0
        self.offsets: set[bool] = set()  # whether batches came with one, and without
        self.first: Table | None = None  # no rows, but the first names and every label's type
        self.targets: Names | None = None  # the first names of the columns of `y`
        self.ignored: set[str] = set()  # the columns that only later batches have
        self.kept: dict[int, list] = {}  # the rows of `sample`, by their place in the first pass
        self.rounding: dict[str, Rounding] = {}
        self.rows: int | None = None
        self.fingerprint: int | None = None

    def __iter__(self) -> Iterator[Data]:
        self.passes += 1
        rows = 0
        fingerprint: Any = np.uint32(0)
        with progress_bar(self.progress, self.rows, "rows", f"pass {self.passes}") as bar:
            for chunk, count in _chunks(self._checked()):
                if self.passes == 1:
                    self._keep(chunk, rows, rows + count)
                chunk = jax.device_put(chunk)
                rows, fingerprint = rows + count, _fingerprint(chunk, fingerprint)
                yield chunk
                bar.update(count)
        self._end_pass(rows, int(fingerprint))

    def _keep(self, chunk: Data, start: int, end: int) -> None:
        """Thin the rows so far to a few from all over: a sorted stream's first are not typical."""
        columns = chunk.X, chunk.y, chunk.weights, chunk.offset
        self.kept = {place: self.kept[place] for place in scattered(np.array([*self.kept]), end)}
        for place in scattered(np.arange(start, end), end):
            self.kept[place] = [np.array(column[place - start]) for column in columns]

    def sample(self) -> Table:
        """Some rows from all over the stream, after a pass."""
        assert self.first is not None
        X, y, weights, offset = map(np.stack, zip(*self.kept.values(), strict=True))
        return self.first._replace(X=X, y=y, weights=weights, offset=offset)

    def _end_pass(self, rows: int, fingerprint: int) -> None:
        if self.first is None:
            raise ValueError(f"batches() yielded nothing: it is empty, or spent. {FRESH}.")
        if self.rows is None:
            if rows == 0:
                raise ValueError(NO_WEIGHT)
            for name, rounding in self.rounding.items():
                rounding.check(name, self.first.X.dtype, self.first.names)
            self.rows, self.fingerprint = rows, fingerprint
        elif rows == 0:
            raise ValueError(
                f"batches() yielded nothing on pass {self.passes}: it is spent. {FRESH}."
            )
        elif (rows, fingerprint) != (self.rows, self.fingerprint):
            raise ValueError(
                f"batches() gave different data on pass {self.passes} ({rows:,} rows) than on the "
                f"first ({self.rows:,} rows). {FRESH}; seed any randomness inside it."
            )

    def _checked(self) -> Iterator[tuple[np.ndarray, ...]]:
        """The rows of each batch that have weight, as `(X, y, weights, offset)`."""
        for number, batch in enumerate(self.source()):
            table = self._read(number, batch)
            if table is None:
                continue
            X, y, weights, offset = self._convert(table)
            likelihood = self.models[0].likelihood
            weights = np.ones(len(X), X.dtype) if weights is None else weights
            zeros = np.zeros((len(X), *likelihood.score_shape), X.dtype)
            columns = X, one_hot(likelihood, y), weights, zeros + (0 if offset is None else offset)
            yield columns if weights.all() else tuple(column[weights > 0] for column in columns)

    def _read(self, number: int, batch: Any) -> Table | None:
        if isinstance(batch, Encoded):
            if len(batch.X) == 0:
                return None
            batch = (batch, None)
        elif not isinstance(batch, tuple | list) or not 2 <= len(batch) <= 4:
            raise TypeError(f"batch {number} must be a tuple (X, y[, weights[, offset]]).")
        if traced(batch):
            raise TypeError(UNTRACEABLE)
        if all(hasattr(part, "__len__") and len(part) == 0 for part in batch[:2]):
            return None
        try:
            names, batch = self.first and self.first.names, self._like_the_first(number, *batch)
            table, *_ = [table_of(each, *batch, names=names) for each in self.models]
        except (TypeError, ValueError) as error:
            raise type(error)(f"In batch {number}: {error}") from None
        if self.first is None:
            X = np.zeros((0, table.X.shape[1]), working_dtype(*table[:4]))
            y = np.zeros((0, *table.y.shape[1:]), table.y.dtype)
            self.first = table._replace(X=X, y=y, weights=None, offset=None)
        labels = canonicalize_dtype(np.promote_types(self.first.labels, table.labels))
        encoding = table.encoding if self.first.encoding is None else self.first.encoding
        names = self.first.names or table.names
        self.first = self.first._replace(names=names, labels=labels, encoding=encoding)
        if table.X.shape[1] != self.first.X.shape[1]:
            raise ValueError(
                f"batch {number} has {table.X.shape[1]} columns, but earlier batches have "
                f"{self.first.X.shape[1]}. Encode every batch in the same way."
            )
        if relearnt(self.first.encoding, table.encoding):
            raise ValueError(
                RELEARNT.format(this=f"The design of batch {number}", that="the first")
            )
        self.offsets.add(table.offset is not None)
        for each in self.models if self.passes == 1 else ():
            check_values(each.likelihood, *table[:4], table.names, place=f"batch {number}, ")
        return table

    def _like_the_first(self, number: int, X: Any, y: Any, *rest: Any) -> tuple:
        """Targets go by name, as features do. Encoding each batch apart can give it new columns."""
        names = self.first and self.first.names
        if names and (new := set(column_names(X) or ()) - {*names, *self.ignored}):
            self.ignored |= new
            warn(
                f"batch {number} has the columns {sorted(new)}, which the first lacks, so they are "
                "left out. Encode every batch in the same way."
            )
        self.targets = self.targets or column_names(y)
        reordered = sorted(column_names(y) or ()) == sorted(self.targets or ())
        return X, by_name(y, self.targets) if reordered else y, *rest

    def _convert(self, table: Table) -> tuple:
        """Rounding is judged over the whole first pass: one sorted batch has too small a range."""
        assert self.first is not None
        X, y, weights, offset = arrays = jax.tree.map(np.asarray, tuple(table[:4]))
        live, dtype = None if weights is None else weights > 0, self.first.X.dtype
        for name, array in {"X": X, "y": y, "offset": offset}.items() if self.passes == 1 else ():
            if array is not None and (rounding := converted(array, dtype, live)[1]):
                self.rounding[name] = rounding.joined(self.rounding.get(name, rounding))
        with np.errstate(over="ignore"):
            return jax.tree.map(lambda array: array.astype(dtype, copy=False), arrays)


def _chunks(batches: Iterator[tuple[np.ndarray, ...]]) -> Iterator[tuple[Data, int]]:
    """Copy ragged batches into chunks of one length, and say how many rows each holds."""
    for first in batches:
        length = int(np.clip(CHUNK_ENTRIES // max(first[0].shape[1], 1), *CHUNK_ROWS))
        chunk, filled = _blank(first, length), 0
        for batch in itertools.chain([first], batches):
            taken = 0
            while taken < len(batch[0]):
                count = min(length - filled, len(batch[0]) - taken)
                for column, values in zip(chunk, batch, strict=True):
                    column[filled : filled + count] = values[taken : taken + count]
                filled, taken = filled + count, taken + count
                if filled == length:
                    yield Data(*chunk), filled
                    chunk, filled = _blank(batch, length), 0  # JAX may still be reading the last
        if filled:
            for column in chunk:  # as `padding` does
                column[filled:] = column[filled - 1]
            chunk[2][filled:] = 0
            yield Data(*chunk), filled


def _blank(like: tuple[np.ndarray, ...], length: int) -> list[np.ndarray]:
    return [np.empty((length, *column.shape[1:]), column.dtype) for column in like]


@stage
def _fingerprint(chunk: Data, so_far: Array) -> Array:
    """A sum of row hashes, so that neither the order of rows nor the batch sizes matter."""

    def mix(words: Array, salt: Array) -> Array:
        words = (words ^ (words >> 15)) * (salt * np.uint32(0x9E3779B2) + 1)
        return words ^ (words >> 13)

    def row_hashes(table: Array) -> Array:
        words = lax.bitcast_convert_type(table, jnp.uint32).reshape(len(table), -1)
        return mix(words, 1 + jnp.arange(words.shape[1], dtype=jnp.uint32)).sum(1, jnp.uint32)

    rest = jnp.column_stack([chunk.y, chunk.weights, chunk.offset])
    hashes = mix(row_hashes(chunk.X), jnp.uint32(7)) + row_hashes(rest)
    return so_far + mix(hashes, jnp.uint32(11)).sum(dtype=jnp.uint32, where=chunk.weights > 0)
