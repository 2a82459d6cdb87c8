"""Builds the integer tables that hold routes, trips and passes."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike


def create_table(row_count: int, **columns: ArrayLike) -> pl.DataFrame:
    """Returns an Int64 table in which each of `columns` is broadcast to `row_count` rows."""
    return pl.DataFrame({name: np.broadcast_to(values, row_count).astype(np.int64) for name, values in columns.items()})
