"""Features of which some columns are categories, to a float32 matrix and the values behind each category."""

from dataclasses import dataclass

import numpy as np

from unimask.data.arrays import matrix, zeros
from unimask.data.encoder import Vocabularies
from unimask.data.mapped import blocks
from unimask.errors import InputError


@dataclass(frozen=True)
class GivenFeatures:
    """The features of the nodes or of the edges, as a source has them. Each part is [rows] or [rows, columns]."""

    categories: np.ndarray | None = None
    numbers: np.ndarray | None = None

    @classmethod
    def by_type(cls, values: np.ndarray | None) -> "GivenFeatures":
        """Integers are categories, as they are to PyG's embeddings."""
        if values is not None and values.dtype.kind in "iu":
            return cls(categories=values)
        return cls(numbers=values)

    @property
    def width(self) -> int:
        return _width(self.categories) + _width(self.numbers)

    def checked(self, rows: int, what: str) -> "GivenFeatures":
        """The same with both parts as matrices of this many rows, or None without columns."""
        numbers = None if self.numbers is None or not _width(self.numbers) else matrix(self.numbers, rows, what)
        categories = self.categories
        if categories is None or not _width(categories):
            return GivenFeatures(None, numbers)
        if categories.ndim not in (1, 2) or len(categories) != rows or not _are_whole(categories):
            raise InputError(
                f"{what} have categories that are {categories.dtype} of shape {categories.shape}. "
                f"Give whole numbers of shape ({rows}, columns)."
            )
        return GivenFeatures(categories.reshape(rows, _width(categories)), numbers)

    def take(self, rows: np.ndarray) -> "GivenFeatures":
        return GivenFeatures(*(None if part is None else part[rows] for part in (self.categories, self.numbers)))

    def vocabularies(self) -> Vocabularies:
        """The values that occur in each column."""
        if self.categories is None:
            return ()
        seen = [tuple(np.unique(column).astype(np.int64).tolist()) for column in self.categories.T]
        return (*seen, *[None] * _width(self.numbers))

    def encoded(self, vocabularies: Vocabularies, place: str) -> tuple[np.ndarray, int]:
        """The matrix, with categories first, and the count of rows that hold a value outside the vocabularies."""
        parts = [part for part in (self.categories, self.numbers) if part is not None]
        if self.categories is None and not vocabularies:
            return parts[0], 0
        x = zeros(len(parts[0]), self.width, place)
        columns = [column for part in parts for column in part.T]
        known = [None if values is None else np.array(values) for values in vocabularies or [None] * self.width]
        unseen = np.zeros(len(x), bool)
        for rows in blocks(x):
            for position, (column, values) in enumerate(zip(columns, known, strict=True)):
                if values is None:
                    x[rows, position] = column[rows]
                else:
                    codes = _codes(column[rows], values)
                    x[rows, position] = codes
                    unseen[rows] |= codes == len(values)
        return x, int(unseen.sum())


def decoded(x: np.ndarray, vocabularies: Vocabularies) -> GivenFeatures:
    """The features that `encoded` made this matrix from."""
    known = [np.array(values, np.int64) for values in vocabularies if values is not None]
    if not known:
        return GivenFeatures(numbers=x)
    categories = np.column_stack([values[x[:, column].astype(np.int64)] for column, values in enumerate(known)])
    return GivenFeatures(categories, x[:, len(known) :] if x.shape[1] > len(known) else None)


def _codes(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each cell's place among the sorted values, or the spare place after them."""
    places = values.searchsorted(cells)
    if len(values):
        places[values.take(places, mode="clip") != cells] = len(values)
    return places


def _width(part: np.ndarray | None) -> int:
    if part is None:
        return 0
    return part.shape[1] if part.ndim > 1 else 1


def _are_whole(values: np.ndarray) -> bool:
    if values.dtype.kind == "f":
        return bool((np.isfinite(values) & (values == np.floor(values))).all())
    return values.dtype.kind in "biu"
