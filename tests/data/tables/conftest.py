import pytest

from unimask.data import DataOptions
from unimask.data.tables import from_files


def written(columns):
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.fixture
def tables(tmp_path):
    """Loads a node table and an edge table from their text, bytes or columns. Columns get the ids n0, n1, ..."""

    def tables(nodes, edges="source,target\n", encoder=None, seeds=(0,), ids=True, **options):
        if isinstance(nodes, dict):
            rows = len(next(iter(nodes.values())))
            nodes = written({"id": [f"n{row}" for row in range(rows)]} | nodes if ids else nodes)
        if isinstance(edges, dict):
            edges = written(edges)
        for name, content in {"nodes.csv": nodes, "edges.csv": edges}.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return from_files(tmp_path, DataOptions(**options).relative_to(tmp_path), encoder, seeds)

    return tables
