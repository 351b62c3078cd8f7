"""Parquet tables. Their columns have types, so their cells are taken as stored."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from boltzkit.data.files.options import Options, kept_columns
from boltzkit.data.files.streams import parsing
from boltzkit.data.files.values import (
    Data,
    as_frame,
    as_numbers,
    fits_array,
    is_bare,
    without_ignored,
)


def read_parquet(path: Path, options: Options) -> Data:
    frame = frame_of(load_parquet(path))
    # An index with a name is data. One without only numbers the rows.
    return parquet_data(frame.reset_index(drop=True), options)


def load_parquet(path: Path) -> pa.Table:
    with path.open("rb") as file, parsing("Parquet"):
        table = pq.ParquetFile(file).read()
    if not table.num_rows or not table.num_columns:
        raise ValueError("The file holds no rows.")
    return table


def frame_of(table: pa.Table) -> pd.DataFrame:
    """Return the table with every integer exact, and with a named index among its columns."""
    with parsing("Parquet"):
        # By default, integers beside a null would become floats, and lose digits above 2**53.
        frame = table.to_pandas(integer_object_nulls=True).rename(columns=str)
        frame = frame.reset_index() if any(frame.index.names) else frame
    for i, dtype in enumerate(list(frame.dtypes)):
        if dtype.kind == "O" and pd.api.types.infer_dtype(cells := frame.iloc[:, i]) == "integer":
            frame.isetitem(
                i, pd.array(cells, "Int64" if cells.dropna().max() < 2**63 else "UInt64")
            )
    return frame


def parquet_data(frame: pd.DataFrame, options: Options) -> Data:
    if is_bare(frame) and fits_array(frame):
        return without_ignored(as_numbers(frame).copy(), options)
    return frame.iloc[:, kept_columns(list(frame.columns), options)]


def encode_parquet(data: Data, name: str) -> bytes:
    try:
        return as_frame(data).to_parquet(engine="pyarrow", index=False)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(
            "Parquet needs distinct column names and one type to a column. Write to .csv instead."
        ) from error
