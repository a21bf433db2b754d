import gzip
import io
import lzma
import zipfile

import networkx as nx
import pandas as pd
import pytest

from unimask.data import DataOptions, load
from unimask.data.sorting import in_id_order
from unimask.data.tables import text, workbooks
from unimask.errors import InputError

TABLES = {
    "nodes": "id,size,joined,label\n007,1.5,2024-01-31,a\nJosé,,2024-03-01,b\n3,4,,\n",
    "edges": "source,target,weight\n007,José,2\nJosé,3,5\n",
}


def frame(table):
    return pd.read_csv(io.StringIO(TABLES[table]), dtype={"id": str}, parse_dates=["joined"] * (table == "nodes"))


@pytest.fixture
def expected(tables):
    return in_id_order(tables(TABLES["nodes"], TABLES["edges"]))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "graph").mkdir()
    return tmp_path / "graph"


def assert_same(graph, expected):
    assert (graph.ids, graph.classes) == (expected.ids, expected.classes)
    for field in ("x", "y", "edge_index", "edge_weight"):
        assert getattr(graph, field).equal(getattr(expected, field))


@pytest.mark.parametrize(("suffix", "pack"), [(".csv.gz", gzip.compress), (".CSV.xz", lzma.compress)])
def test_packed_tables(folder, expected, suffix, pack):
    for table, content in TABLES.items():
        (folder / (table + suffix)).write_bytes(pack(content.encode()))
    assert_same(load(folder), expected)
    (folder / ("edges" + suffix)).write_bytes(pack(b"source,target\n")[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        load(folder)


def test_a_workbook_for_each_table(folder, expected):
    for table in TABLES:
        frame(table).to_excel(folder / f"{table}.xlsx", index=False, startrow=2)
    assert_same(load(folder), expected)
    frame("edges").replace("José", "Jo").to_excel(folder / "edges.xlsx", startrow=2)
    with pytest.raises(InputError, match=r"edges.xlsx, sheet 'Sheet1', line 5, column 'source': 'Jo'"):
        load(folder)


def test_one_workbook_for_both(folder, expected):
    with pd.ExcelWriter(folder / "book.xlsx") as book:
        for table in ("edges", "nodes"):
            frame(table).to_excel(book, sheet_name=table.title(), index=False)
    assert_same(load(folder / "book.xlsx"), expected)
    assert_same(load(folder), expected)
    frame("nodes").to_excel(folder / "book.xlsx")
    with pytest.raises(InputError, match="Call the one that holds the nodes 'nodes'"):
        load(folder)


@pytest.mark.parametrize(
    ("name", "write"), [("g.graphml", nx.write_graphml), ("g.graphml.gz", nx.write_graphml), ("g.gml", nx.write_gml)]
)
def test_graph_files(folder, name, write):
    source = nx.MultiGraph([("a", "José", {"weight": 2}), ("a", "José", {"weight": 3}), ("José", "c", {"weight": 1})])
    nx.set_node_attributes(source, {"a": "x", "José": "y"}, "class")
    nx.set_node_attributes(source, {"a": 1.5, "José": 2.0, "c": 7.0}, "size")
    write(source, folder / name)
    assert_same(load(folder / name), load(source))
    assert_same(load(folder), load(source))
    (folder / name).write_bytes((folder / name).read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        load(folder)


def test_published_gml_repeats_edges_and_labels_classes(folder):
    nodes = "".join(f'node [ id {node} label "{label}" ]\n' for node, label in enumerate("xxy"))
    (folder / "g.gml").write_text(f"graph [ directed 1\n{nodes}{'edge [ source 0 target 2 ]' * 2}]")
    graph = load(folder)
    assert (graph.ids, graph.y.tolist(), graph.edge_index.tolist()) == (["0", "1", "2"], [0, 0, 1], [[0, 0], [2, 2]])


def test_graphml_defaults_fill_gaps(folder):
    source = nx.DiGraph([("a", "b")], node_default={"label": "x"})
    source.nodes["b"]["label"] = "y"
    nx.write_graphml(source, folder / "g.graphml")
    assert load(folder).y.tolist() == [0, 1]


ENTITY = b'<!DOCTYPE a [<!ENTITY word "x">]>'


def test_xml_entities_are_refused(folder):
    (folder / "g.graphml").write_bytes(ENTITY + b"<graphml>&word;</graphml>")
    with pytest.raises(InputError, match="declares XML entities"):
        load(folder / "g.graphml")
    frame("nodes").to_excel(folder / "plain.xlsx", sheet_name="nodes")
    with zipfile.ZipFile(folder / "plain.xlsx") as plain, zipfile.ZipFile(folder / "book.xlsx", "w") as book:
        for name in plain.namelist():
            book.writestr(name, ENTITY + plain.read(name) if "sheet1" in name else plain.read(name))
    with pytest.raises(InputError, match="EntitiesForbidden"):
        load(folder / "book.xlsx")


def test_files_that_unpack_past_the_limit_are_refused(folder, monkeypatch):
    monkeypatch.setattr(text, "FREELY_UNPACKED", 2**20)
    (folder / "nodes.csv.gz").write_bytes(gzip.compress(b"0" * 2**22))
    with zipfile.ZipFile(folder / "nodes.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", b"0" * 2**22)
    for name in ("nodes.csv.gz", "nodes.xlsx"):
        with pytest.raises(InputError, match="unpacks to more than 1 MiB"):
            load(None, DataOptions(nodes=folder / name, edges="edges.csv"))


def test_a_sheet_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_CELLS", 1000)
    frame("nodes").to_excel(folder / "book.xlsx", sheet_name="nodes", startcol=500)
    with pytest.raises(InputError, match="limit of 1,000 cells"):
        load(folder)
