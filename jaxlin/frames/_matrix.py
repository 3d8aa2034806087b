"""An array that carries its columns' names to a fit."""

from typing import Any, Self

import numpy as np


class Matrix(np.ndarray):
    """An array that knows its `columns` for as long as only its rows are selected."""

    columns: tuple[str, ...] | None = None

    @staticmethod
    def named(values: np.ndarray, columns: tuple[str, ...] | None) -> Any:
        matrix = values.view(Matrix)
        matrix.columns = columns
        return matrix

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        rest = key[1:] if isinstance(key, tuple) else ()
        whole = all(k is ... or (isinstance(k, slice) and k == slice(None)) for k in rest)
        return self.named(result, self.columns) if whole and np.ndim(result) == 2 else result

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        self.columns = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # arithmetic in place
            self.columns = None
        return array[()] if return_scalar else array

    def sort(self, *args: Any, **kwargs: Any) -> None:
        super().sort(*args, **kwargs)
        self.columns = None

    def copy(self, order: Any = "C") -> Self:
        return self.named(super().copy(order), self.columns)

    def __copy__(self, memo: Any = None) -> Self:
        return self.copy()

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return self.named, (np.asarray(self), self.columns)
