"""GraphML and GML files, to a networkx graph."""

import io
import re
from pathlib import Path
from typing import Any

from unimask.data.tables.text import format_of, read_bytes, read_text
from unimask.errors import InputError

GRAPH_FORMATS = (".graphml", ".gml")


def read_graph_file(path: Path, encoding: str | None) -> Any:
    import networkx as nx

    try:
        return _graphml(path) if format_of(path) == ".graphml" else _gml(path, encoding)
    except InputError:
        raise
    except (nx.NetworkXError, SyntaxError, LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a graph ({error!s:.200}). Mend it, or export it again.") from error


def _graphml(path: Path) -> Any:
    import networkx as nx
    from defusedxml import DefusedXmlException, ElementTree

    content = read_bytes(path)
    try:
        next(ElementTree.iterparse(io.BytesIO(content), events=("start",)))  # entities come before the first element
    except DefusedXmlException as error:
        raise InputError(f"{path}: declares XML entities, which can expand without bound. Take them out.") from error
    graph = nx.read_graphml(io.BytesIO(content))
    for default, items in (("node_default", graph.nodes(data=True)), ("edge_default", graph.edges(data=True))):
        for *_, attributes in items:
            attributes.update(graph.graph.get(default, {}) | attributes)
    return graph


def _gml(path: Path, encoding: str | None) -> Any:
    import networkx as nx

    # Published files repeat edges without saying so, which networkx refuses.
    text = re.sub(r"\bmultigraph\s+[01]\b", "", read_text(path, encoding), count=1)
    graph = nx.parse_gml(re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1), label="id")
    # In GML an id is a running number, and a label that differs for every node is its name.
    names = {node: str(name) for node, name in graph.nodes(data="label") if name is not None}
    if len(set(names.values())) < len(graph):
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
    return nx.relabel_nodes(graph, names)
