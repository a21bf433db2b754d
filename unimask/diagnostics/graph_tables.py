"""What the JSON of `inspect` has only for collections, in words and tables."""

from unimask.diagnostics.tables import Json, TextTable, labels_of, percent, predicted

_FIGURES = ("least", "median", "mean", "most")


def sizes(found: Json) -> TextTable:
    collection = found["collection"]
    rows = [
        [counted.capitalize(), *(f"{round(collection[counted][key], 1):,.10g}" for key in _FIGURES)]
        for counted in ("nodes", "edges")
    ]
    return TextTable(["In a graph", *map(str.capitalize, _FIGURES)], rows)


def verdict(found: Json) -> list[str]:
    graph = found["graph"]
    whole, part = ("Molecule", "atom") if graph["smiles"] else ("Graph", "node")
    hidden = "it and its edges are taken out"
    if usual := graph["stand_ins_from"]:
        hidden = f"typical {part}s from '{usual}' take its place"
    name = graph["id"] if graph["smiles"] in (None, graph["id"]) else f"{graph['id']}, {graph['smiles']},"
    measure = labels_of(found).strength_is.format(graph["explained"])
    method = f"The effect of each {part} is how far {measure} falls when {hidden}."
    if len(found["outputs"]) > 1:
        method += " To explain another, give --label NAME."
    return [f"{whole} {name} {predicted(graph)}", method]


def effects(graph: Json, most: int | None = None) -> TextTable:
    """The largest first."""
    headings = ["Atom", "Element"] if graph["smiles"] else ["Node", "Kind"]
    rows = [
        [
            str(node["node"]),
            node["kind"],
            f"{node['effect']:+#.3g}",
            percent(node["share"]),
        ]
        for node in graph["nodes"][:most]
    ]
    if not any(node["kind"] for node in graph["nodes"]):
        return TextTable(["Node", "Effect", "Share"], [[number, *figures] for number, _, *figures in rows])
    return TextTable([*headings, "Effect", "Share"], rows, text_columns=2)
