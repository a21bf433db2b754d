"""The JSON of `summary` in words and tables."""

from collections.abc import Iterator

from unimask.diagnostics.tables import Json, TextTable


def shown(found: Json) -> list[str | TextTable]:
    parts: list[str | TextTable] = [_setting(found), _masks(found)]
    for tower in found["towers"]:
        rows = [row for part in tower["parts"] for row in _rows(part)]
        title = f"Tower {tower['name']}" if len(found["towers"]) > 1 else "Part"
        parts.append(TextTable([title, "What it does", "Width", "Parameters"], rows, text_columns=2))
    if fuse := found["fuse"]:
        weights = f", with {fuse['parameters']:,} parameters" if fuse["parameters"] else ""
        parts.append(f"The towers are fused by {fuse['by']}{weights}.")
    return [*parts, f"{found['parameters']:,} parameters in all. Those of a step include its experts'."]


def _setting(found: Json) -> str:
    sizes = f"{found['nodes']:,} nodes, {found['features']:,} features, {found['outputs']:,} outputs"
    graphs = found["sampled_graphs"]
    if found["graphs"] > 1:
        sizes = f"{found['graphs']:,} graphs, {sizes} for each {found['level']}"
    lines = [f"{found['model']} on {found['data']}: {sizes}"]
    if found["names_graph"] or found["preset"]:
        lines.append(f"Preset: {found['preset'] or 'none'}")
    if not found["names_graph"]:
        lines.append("Give --data for the sizes on your graph, and for each mask's entries.")
    if found["encodings"]:
        lines.append("Encodings: " + ", ".join(f"{name} ({count})" for name, count in found["encodings"].items()))
    if found["node_sets"]:
        lines.append("Node sets: " + ", ".join(_node_set(nodes, graphs) for nodes in found["node_sets"]))
    if found["graphs"] > 1:
        lines.append(f"Supernodes and entries are counted per graph, as the mean of {graphs:,} graphs.")
    return "\n".join(lines)


def _node_set(nodes: Json, graphs: int) -> str:
    size = "" if nodes["size"] is None else f"{nodes['size'] / graphs:,.0f} "
    return f"{nodes['name']} ({size}by {nodes['by']})"


def _masks(found: Json) -> TextTable:
    if not found["names_graph"]:
        return TextTable(["Expert", "Mask"], [[mask["expert"], mask["mask"]] for mask in found["masks"]], 2)
    rows = [
        [mask["expert"], mask["mask"], f"{mask['entries'] / found['sampled_graphs']:,.0f}"] for mask in found["masks"]
    ]
    return TextTable(["Expert", "Mask", "Entries"], rows, text_columns=2)


def _rows(part: Json) -> Iterator[list[str]]:
    copies = f"{len(part['layers'])} x " if len(part["layers"]) > 1 else ""

    def row(name: str, does: str, sized: Json) -> list[str]:
        width = "" if sized["in_width"] is None else f"{sized['in_width']:,} -> {sized['out_width']:,}"
        return [name, does, width, f"{copies}{sized['parameters']:,}"]

    router = f", router {part['router']}" if part["router"] else ""
    yield row(_place(part) + part["name"], part["does"] + router, part)
    for expert in part["experts"]:
        words = [f"score {expert['score']}", *expert["terms"]]
        if expert["heads"] > 1:
            words.insert(1, f"{expert['heads']} heads")
        if expert["then"]:
            words.append(f"then {expert['then']}")
        yield row(f"  {expert['name']}", f"  {', '.join(words)}", expert)


def _place(part: Json) -> str:
    layers = part["layers"]
    if len(layers) > 1:
        return f"layers {layers[0]}-{layers[-1]}: "
    if layers:
        return f"layer {layers[0]}: "
    return f"{part['stage']}: " if part["stage"] else ""
