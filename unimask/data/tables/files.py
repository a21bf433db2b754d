"""Finding a graph's files in a folder, and reading a table in any format."""

import re
from pathlib import Path

import duckdb

from unimask.data.options import DataOptions
from unimask.data.tables.delimited import Delimited, IsHeader
from unimask.data.tables.graph_files import GRAPH_FORMATS
from unimask.data.tables.table import TextTable
from unimask.data.tables.text import format_of, read_text
from unimask.data.tables.workbooks import read_sheet
from unimask.errors import InputError

TABLE_NAME = r"\.(parquet|xlsx|[ct]sv(\.gz|\.bz2|\.xz)?)"
WHOLE_GRAPH_FORMATS = (*GRAPH_FORMATS, ".xlsx")
UNREAD_FORMATS = {".xls": "Save it as .xlsx or CSV", ".ods": "Save it as .xlsx or CSV", ".zip": "Unpack it"}


def inside(folder: Path | None, given: str) -> Path | None:
    """The folder's own file of that name. A run's saved paths must not pull its old files into a new graph."""
    if folder is None:
        return None
    if Path(given).resolve().is_relative_to(folder.resolve()):
        return Path(given)
    path = folder / Path(given).name
    return path if path.is_file() else None


def whole_graph_file(source: Path | None, options: DataOptions) -> Path | None:
    """The one file that holds both the nodes and the edges, if the source is one, or a folder with one and no table."""
    if source is None:
        return None
    if not source.is_dir():
        if format_of(source) not in WHOLE_GRAPH_FORMATS:
            raise InputError(
                f"{source}: one table is not a graph. Give a folder that holds nodes.csv and edges.csv, a GraphML, "
                "GML or .npz file, or a YAML file whose data: section names both tables."
            )
        return source
    if _candidates(source, "nodes", options.nodes) or _candidates(source, "edges", options.edges):
        return None
    # Excel keeps a lock file, ~$NAME.xlsx, beside an open workbook.
    files = [path for path in sorted(source.iterdir()) if not path.name.startswith(("~$", "."))]
    found = [path for path in files if format_of(path) in WHOLE_GRAPH_FORMATS]
    if len(found) > 1:
        raise InputError(f"{source}: holds {' and '.join(path.name for path in found)}. Give one of them as the data.")
    return found[0] if found else None


def has_table(folder: Path, table: str) -> bool:
    return bool(_candidates(folder, table, None))


def find_table(folder: Path | None, table: str, given: str | None) -> Path:
    """The file of the `nodes` or the `edges`."""
    if folder is None:
        if given is None:
            raise InputError(f"data.{table}: is missing. Name both the node table and the edge table.")
        return Path(given)
    found = _candidates(folder, table, given)
    if len(found) != 1:
        held = " and ".join(path.name for path in found) or f"no {table}.csv (or .tsv, .csv.gz, .xlsx or .parquet)"
        links = " To predict links from the edges alone, set data.task=link." if table == "nodes" and not found else ""
        raise InputError(f"{folder}: holds {held}. Keep one such file, or name it in data.{table}.{links}")
    return found[0]


def _candidates(folder: Path, table: str, given: str | None) -> list[Path]:
    if given and (path := inside(folder, given)):
        return [path]
    found = [path for path in sorted(folder.iterdir()) if re.fullmatch(table + TABLE_NAME, path.name.lower())]
    # A plain table often lies beside the archive or the workbook that it came from.
    return [path for path in found if path.suffix.lower() in (".csv", ".tsv", ".parquet")] or found


def read_table(
    db: duckdb.DuckDBPyConnection,
    path: Path,
    table: str,
    options: DataOptions,
    is_header: IsHeader,
    *,
    holds_both: bool = False,
) -> TextTable:
    """The table of the `nodes` or the `edges` in a file. A workbook may hold both."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_FORMATS:
        raise InputError(f"{path}: {suffix} files are not read. {UNREAD_FORMATS[suffix]}.")
    if format_of(path) in GRAPH_FORMATS:
        raise InputError(f"{path}: holds a whole graph, not a table. Give it as --data, or in data.path.")
    if suffix == ".parquet":
        return _read_parquet(db, path)
    if suffix == ".xlsx":
        return read_sheet(path, table, must_be_named=holds_both).read(db, is_header, decimal=".")
    return Delimited.of(read_text(path, options.encoding), str(path)).read(db, is_header, options.decimal)


def _read_parquet(db: duckdb.DuckDBPyConnection, path: Path) -> TextTable:
    source = "read_parquet(?, hive_partitioning = false)"
    literal = [re.sub(r"[*?\[]", r"[\g<0>]", str(path.absolute()))]  # duckdb takes a path as a glob
    try:
        names = [row[0] for row in db.execute(f"DESCRIBE FROM {source}", literal).fetchall()]
        # pandas stores an index without a name in such a column.
        names = ["" if name.startswith("__index_level_") else name for name in names]
        return TextTable(db, source, literal, names, str(path))
    except duckdb.Error as error:
        raise InputError(f"{path}: cannot be read as Parquet ({str(error).splitlines()[0]}). Save it again.") from error
