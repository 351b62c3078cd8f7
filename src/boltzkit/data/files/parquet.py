"""Parquet tables. Their columns have types, so their cells are taken as stored."""

from pathlib import Path

import pandas as pd

from boltzkit.data.files.options import Options, kept_columns
from boltzkit.data.files.streams import parsing
from boltzkit.data.files.values import Data, as_frame, as_numbers, is_bare, without_ignored


def read_parquet(path: Path, options: Options) -> Data:
    with parsing("Parquet"):
        frame = pd.read_parquet(path.resolve(), engine="pyarrow").rename(columns=str)
        # An index with a name is data. One without only numbers the rows.
        frame = frame.reset_index(drop=not any(frame.index.names))
    if frame.empty:
        raise ValueError("The file holds no rows.")
    if is_bare(frame):
        return without_ignored(as_numbers(frame).copy(), options)
    return frame.iloc[:, kept_columns(list(frame.columns), options)]


def encode_parquet(data: Data, name: str) -> bytes:
    try:
        return as_frame(data).to_parquet(engine="pyarrow", index=False)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(
            "Parquet needs distinct column names and one type to a column. Write to .csv instead."
        ) from error
