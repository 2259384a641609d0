"""Writing a scan's rows as they come."""

import gzip
from collections.abc import Iterable
from typing import IO

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from likebayes_pm.io.table_values import guard
from likebayes_pm.io.tables import merely_numbers, table_text
from likebayes_pm.io.text import FilePath, as_path, atomic_output


def write_scan(parts: Iterable[pd.DataFrame], path: FilePath, overwrite: bool = False) -> int:
    """Write CSV if the name says so and else TSV, gzipped if named ``.gz``. Returns the number of rows."""
    suffixes = [suffix.lower() for suffix in as_path(path).suffixes[-2:]]
    with atomic_output(path, overwrite) as temporary:
        zipped = suffixes[-1:] == [".gz"]
        with gzip.open(temporary, "wb", compresslevel=1) if zipped else temporary.open("wb") as file:
            return stream_scan(parts, file, "," if ".csv" in suffixes else "\t")  # type: ignore[arg-type]


def stream_scan(parts: Iterable[pd.DataFrame], file: IO[bytes], separator: str = "\t") -> int:
    """Arrow formats the numbers, ten times as fast as pandas; text stays text, as in `write_table`."""
    rows = 0
    for part in parts:
        if not merely_numbers(part.index):
            part = part.reset_index()
        if not rows:
            file.write(table_text(part.iloc[:0], separator=separator, index=False).encode())
        quoted = False
        for name in part.select_dtypes(["str", "object"]):
            text = part[name].astype("str")
            if text.str.match(r"['\s=+\-@]").any():
                text = text.map(guard, na_action="ignore")
            quoted = quoted or text.str.contains(f'[{separator}"\r\n]').any()
            part[name] = text
        options = csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
        )
        csv.write_csv(pa.Table.from_pandas(part, preserve_index=False, nthreads=1), file, options)
        rows += len(part)
    return rows
