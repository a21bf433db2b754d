import csv
import io
import re

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from unimask.errors import InputError

NODES = "id,net spend,town,label\n007,1.5,Zürich,NA\n7,2.25,Oslo,EU\nJosé,,Oslo,\nb,4,Zürich,NA\n"
EDGES = "source,target\n007,7\n7,José\n"
SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "UTF-16 with tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons and a title": lambda text: "Export, May\n\n" + text.replace(",", ";").replace(".", ","),
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "spaces": lambda text: text.replace(",", " , "),
    "aligned quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).replace(",", ",   "),
    "capitals": lambda text: text.split("\n")[0].upper() + text[text.index("\n") :],
    "title": lambda text: "Our customers\n" + text,
    "Markdown fence": lambda text: f"```csv\n{text}```\n",
    "padded title": lambda text: "Our customers" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,\n  \n"),
    "trailing delimiters": lambda text: text.replace("\n", ",\n"),
    "short rows": lambda text: text.replace(",\n", "\n"),
    "row index": lambda text: "".join(f"{row or ''},{line}\n" for row, line in enumerate(text.splitlines())),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
}


def content(graph):
    return graph.ids, graph.classes, graph.y.tolist(), graph.x.tolist(), graph.edge_index.tolist(), graph.edge_attr


def test_ids_and_labels_are_text(tables):
    graph = tables(NODES, EDGES)
    assert content(graph)[:3] == (["007", "7", "José", "b"], ("EU", "NA"), [1, 0, -1, 1])
    assert graph.edge_index.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_file_equals_the_clean_one(tables, way):
    graph = tables(SAVED[way](NODES), SAVED[way](EDGES))
    assert content(graph) == content(tables(NODES, EDGES))
    assert "town" in graph.columns and graph.columns["town"].tolist() == ["Zürich", "Oslo", "Oslo", "Zürich"]


@pytest.mark.parametrize(
    "edges",
    [
        "007,7\n7,José",
        "007 7\n7  José\n",
        "# Two edges\n007\t7\n7\tJosé\n",
        "# Made by hand\n007 7\n7 José\n",
        "to,from\n7,007\nJosé,7\n",
        "who,whom\n007,7\n7,José\n",
    ],
)
def test_edge_lists(tables, edges):
    assert content(tables(NODES, edges)) == content(tables(NODES, EDGES))


@pytest.mark.parametrize("title", ["", "Export\n"])
def test_cells_full_of_another_delimiter(tables, title):
    assert tables(title + "id,tags,label\n1,a;b;c;d,x\n2,b;c;d;e,y\n").classes == ("x", "y")


@pytest.mark.parametrize("title", ["", "Export\n"])
def test_every_row_with_as_many_labels(tables, title):
    rows = "".join(f"{row},a;b;c;d;{'ef'[row % 2]}\n" for row in range(40))
    assert tables(title + "id,label\n" + rows).classes == tuple("abcdef")


def test_long_cells(tables):
    assert tables("id,text,label\n" + "".join(f"{row},{'a.b-' * 25_000},{row}\n" for row in range(2))).nodes == 2


def test_both_directions_are_one_edge(tables):
    assert tables(NODES, EDGES + "7,007\nJosé,7\n").edges == 2


def test_without_a_header_the_label_is_last(tables):
    assert content(tables(NODES.split("\n", 1)[1], EDGES)) == content(tables(NODES, EDGES))


@settings(max_examples=15, phases=[Phase.generate])  # shrinking takes minutes
@given(
    ids=st.lists(st.text("a7\"';,|\\é中 \n").map(str.strip).filter(bool), min_size=2, max_size=6, unique=True),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_id_survives(tables, ids, delimiter):
    def written(rows):
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
        return text.getvalue()

    nodes = written([("id", "label"), *((node, row % 2) for row, node in enumerate(ids))])
    graph = tables(nodes, written([("source", "target"), ids[:2]]))
    assert (graph.ids, graph.edge_index.tolist()) == (ids, [[0], [1]])


def test_a_header_never_becomes_sql(tables):
    name = """x'"); DROP TABLE t0; --"""
    assert tables(NODES.replace("net spend", name), EDGES).encoder.columns[0].name == name


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, "Title\n" + EDGES + "\n7,07\n", r"edges.csv, line 6, column 'target': '07' is not an id"),
        (NODES, "1,2\n007,7\n", r"edges.csv, line 1, column 'column0': '1' is not an id"),
        (NODES, EDGES + "7,\n", "line 4, column 'target': an empty cell"),
        (NODES, "source\n7\n", "needs two columns"),
        (NODES + 'c,1,"a\nb",EU\n7,1,Oslo,EU\n', EDGES, "nodes.csv, line 8, .*'7' is a repeated id, .* on line 3"),
        (NODES.replace("label", "kind"), EDGES, "nodes.csv: has no label column.*kind"),
        (NODES.replace("EU", "NA"), EDGES, "one class only, 'NA'"),
        (NODES.replace("2.25", "-inf"), EDGES, "line 3, column 'net spend': '-inf' is infinite"),
        (NODES.replace("2.25", "1e300"), EDGES, "'1e300' is infinite"),
        (NODES.replace("2.25", "2,25"), EDGES, "line 3: has 5 cells"),
        (NODES.replace("EU", '"EU'), EDGES, "line 3: a quote is never closed"),
        (NODES + "c,1,Oslo,EU\n" * 200 + 'd,1,Oslo,"EU\ne,1,Oslo,EU\n', EDGES, "line 206: a quote is never closed"),
        (NODES + "c,1,Oslo,EU\n" * 200 + "d,1,Oslo,EU,,x\n", EDGES, "line 206: has 6 cells"),
        (NODES.replace("Oslo,EU", '"Old" Oslo,EU'), EDGES, "line 3: a cell goes on after its closing quote"),
        (NODES + "Total,7.75,,\n", EDGES, "line 6.*totals"),
        ("", EDGES, "nodes.csv: is empty"),
        (NODES, "\ufeff\n", "edges.csv: is empty"),
        ("id,label\n", EDGES, "empty below its header"),
        (b"PK\x03\x04\x00\x00\x81", EDGES, "not text"),
    ],
    ids=lambda value: str(value)[-16:],
)
def test_mistakes_name_the_file_the_row_and_the_value(tables, nodes, edges, message):
    with pytest.raises(InputError, match=message):
        tables(nodes, edges)


def test_other_encodings_on_request(tables):
    assert tables("id,label\nа,да\nб,нет\n".encode("cp1251"), encoding="cp1251").classes == ("да", "нет")  # noqa: RUF001
