"""Write stored results as CSV or Parquet, a page at a time."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import IO, Any, Protocol

from poolbench.connection import Connection
from poolservice.browsing import Selection
from poolservice.listings import ProjectList, ResultPage
from poolservice.result_pages import ROWS_PER_PAGE, all_pages, read_results, result_columns
from poolservice.run_format import param_text
from poolservice.store import Store
from poolservice.tabular import PARAM_PREFIX, csv_pieces, flatten

Rows = list[dict[str, Any]]
_BYTES_PER_GROUP = 16 * 2**20


class Source(Protocol):
    def projects(self) -> list[str]: ...
    def page(self, project: str, selection: Selection, cursor: str | None, limit: int) -> ResultPage: ...


class DatabaseSource:
    def __init__(self, store: Store) -> None:
        self._store = store

    def projects(self) -> list[str]:
        with self._store.reader() as reader:
            return sorted(project.name for project in reader.projects())

    def page(self, project: str, selection: Selection, cursor: str | None, limit: int) -> ResultPage:
        return read_results(self._store, project, selection, cursor, limit)


class ServerSource:
    def __init__(self, server: Connection) -> None:
        self._server = server

    def projects(self) -> list[str]:
        return [project.name for project in self._server.get(ProjectList, "projects", limit=1000).projects]

    def page(self, project: str, selection: Selection, cursor: str | None, limit: int) -> ResultPage:
        query = asdict(selection) | {"project": project, "cursor": cursor, "limit": limit}
        return self._server.get(ResultPage, "results", **query)


class Export:
    """A table whose columns are known before its rows are read."""

    def __init__(self, source: Source, project: str, selection: Selection) -> None:
        self._read_page: Callable[[str], ResultPage] = partial(
            source.page, project, selection, limit=ROWS_PER_PAGE
        )
        self._first = source.page(project, selection, None, 0)
        self._columns = result_columns(self._first.axes)
        self.count = 0

    def _pages(self) -> Iterator[Rows]:
        for page in all_pages(self._first, self._read_page):
            self.count += len(page)
            yield list(map(flatten, page))

    def write_csv(self, file: IO[bytes]) -> None:
        file.writelines(piece.encode() for piece in csv_pieces(self._columns, self._pages()))

    def write_parquet(self, file: IO[bytes]) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        axis_types = {"integer": pa.int64(), "number": pa.float64(), "text": pa.string()}
        types = {
            "commit_time": pa.timestamp("us", "UTC"),
            "dirty": pa.bool_(),
            "value": pa.float64(),
            "samples": pa.list_(pa.list_(pa.float64())),
            "bytes_moved": pa.int64(),
            "peak_memory_bytes": pa.int64(),
            **{PARAM_PREFIX + axis: axis_types[kind] for axis, kind in self._first.axes.items()},
        }
        schema = pa.schema([(column, types.get(column, pa.string())) for column in self._columns])
        text_axes = [PARAM_PREFIX + axis for axis, kind in self._first.axes.items() if kind == "text"]
        with ParquetWriter(file, schema, compression="zstd") as writer:
            group = schema.empty_table()
            for rows in self._pages():
                for row in rows:
                    row.update((axis, param_text(row[axis])) for axis in text_axes if axis in row)
                group = pa.concat_tables([group, pa.Table.from_pylist(rows, schema)])
                if group.nbytes > _BYTES_PER_GROUP:
                    writer.write_table(group)
                    group = schema.empty_table()
            writer.write_table(group)
