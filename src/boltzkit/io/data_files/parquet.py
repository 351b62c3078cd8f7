"""Parquet tables. Their columns have types, so their cells are taken as stored."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .limits import check_size
from .options import Options, kept_columns
from .streams import parsing
from .values import Data, as_frame, as_numbers, fits_array, is_bare, without_ignored


def read_parquet(path: Path, options: Options) -> Data:
    return parquet_data(frame_of(load_parquet(path)), options)


def load_parquet(path: Path) -> pa.Table:
    with path.open("rb") as file:
        with parsing("Parquet"):
            source = pq.ParquetFile(file)
            size = _expanded_size(source)
        check_size(size, path, "load it with pandas, or save it as .npy or .csv")
        with parsing("Parquet"):
            table = source.read()
    if not table.num_rows or not table.num_columns:
        raise ValueError("The file holds no rows.")
    return table


def _expanded_size(source: pq.ParquetFile) -> int:
    """Return the least memory that the table takes. A run of equal values is stored only once."""
    about = source.metadata
    stored = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    bits = sum(x.bit_width if pa.types.is_primitive(x) else 32 for x in source.schema_arrow.types)
    return max(stored, about.num_rows * bits // 8)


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
    frame = frame.reset_index(drop=True)  # An index without a name only numbers the rows.
    if is_bare(frame) and fits_array(frame):
        return without_ignored(as_numbers(frame).copy(), options)
    return frame.iloc[:, kept_columns(list(frame.columns), options)]


def encode_changed(table: pa.Table, changed: dict[str, pd.Series]) -> bytes:
    """Return the table with some columns replaced, in their stored types where the values fit."""
    for name, values in changed.items():
        place = table.column_names.index(name)
        with _needing_one_type():
            column = pa.array(values, from_pandas=True)
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            column = column.cast(table.field(place).type)
        if column.type != table.field(place).type:  # pandas' notes on the types are now wrong.
            table = table.replace_schema_metadata()
        table = table.set_column(place, table.field(place).with_type(column.type), column)
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def encode_parquet(data: Data, name: str) -> bytes:
    frame = as_frame(data)
    with _needing_one_type():
        return frame.to_parquet(engine="pyarrow", index=False)


@contextmanager
def _needing_one_type() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(
            "Parquet needs distinct column names and one type to a column. Write to .csv instead."
        ) from error
