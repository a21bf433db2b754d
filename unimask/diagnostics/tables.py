"""The JSON of `inspect` in words and tables, for both the terminal and the page."""

from typing import Any, NamedTuple

from unimask.diagnostics.labels import BY_TYPE, Labels
from unimask.tasks import Metric

Json = dict[str, Any]

MOST_CLASSES = 40
_MOST_NAMED = 4


class TextTable(NamedTuple):
    """Cells as people read them. The first columns are text, and the others figures."""

    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:z.1%}"


def size(count: float) -> str:
    for unit in "B", "kB", "MB", "GB", "TB":
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    decimals = 1 if count < 9.95 and unit != "B" else 0
    return f"{count:,.{decimals}f} {unit}"


def labels_of(found: Json) -> type[Labels]:
    return BY_TYPE[found["label_type"]]


def title(found: Json) -> str:
    return f"{found['model'] or 'Masks'} on {found['data']}"


def has_theory(found: Json) -> bool:
    return labels_of(found).has_theory and "collection" not in found


def items(found: Json) -> str:
    """What has the labels."""
    return f"{found['level']}s"


def groupings(run: Json) -> list[str]:
    """What its scores are broken down by."""
    return [key.removeprefix("by_") for key in run if key.startswith("by_")]


def setting(found: Json) -> list[str]:
    labels = "All labels count, test labels too." if found["all_labels"] else "Test labels are hidden."
    outputs = labels_of(found).counted_as.format(classes=found["classes"], targets=_some(found["targets"]))
    sizes = f"{found['nodes']:,} nodes, {found['edges']:,} edges, {outputs}."
    if found["graphs"] > 1:
        sizes = f"{found['graphs']:,} graphs, {sizes}"
    return [sizes, f"Split: {found['split']}. {labels}" if found["split"] else "No label is read."]


def caveats(found: Json) -> list[str]:
    lines = []
    if "collection" in found and (count := found["collection"]["sampled_graphs"]) < found["graphs"]:
        measured = "Masks"
        if "run" in found:
            measured = (
                "Masks, gates, similarity and groups of nodes"
                if "by_degree" in found["run"]
                else "Masks, gates and similarity"
            )
        lines.append(f"{measured} are measured on a sample of {count:,} graphs.")
    if found["level"] == "node" and not has_theory(found):
        lines.append(f"Label consistency is {labels_of(found).consistency_is}.")
        lines.append(
            "The chance of a right answer is left out, as its theorem needs one class for each node of one graph."
        )
    for mask in found["masks"]:
        if not mask["entries"]:
            lines.append(f"{mask['name']} has no entries on this data, so a model skips it.")
        if mask["leaks_labels"]:
            lines.append(f"{mask['name']} depends on the training labels, which flatters it. A model would refuse it.")
        if count := mask["sampled_nodes"]:
            lines.append(f"{mask['name']}: its consistency and chance come from a sample of {count:,} nodes.")
    return lines


def masks(found: Json) -> TextTable:
    shares = {"label_consistency": "Label consistency"} if found["level"] == "node" else {}
    if has_theory(found):
        shares |= {"chance": "Chance", "best_share": "Best for"}
    graphs = found["collection"]["sampled_graphs"] if "collection" in found else 1
    each = " per graph" if "collection" in found else ""
    headings = ["Mask", f"Entries{each}", "Receptive field", *shares.values(), f"Memory{each}"]
    rows = [
        [
            mask["name"],
            f"{mask['entries'] / graphs:,.0f}",
            f"{mask['receptive_field']:,.1f}",
            *(percent(mask[key]) for key in shares),
            size(sum(mask["memory"].values()) / graphs),
        ]
        for mask in found["masks"]
    ]
    return TextTable(headings, rows)


def expressions(found: Json) -> TextTable:
    rows = [[mask["name"], mask["expression"], _density(mask["density"])] for mask in found["masks"]]
    return TextTable(["Mask", "Expression", "Density"], rows, 2)


def regions(found: Json, short: bool = False) -> TextTable:
    headings = ["Mask", "Region", "Mode", "Why", "Form", "Entries", "Density"]
    rows = [
        [
            mask["name"] + (f" ({region['kind']})" if region["kind"] else ""),
            f"{region['reader']} reads {region['read']}",
            *(region[key] for key in ("mode", "reason", "form")),
            f"{region['entries']:,}",
            _density(region["density"]),
        ]
        for mask in found["masks"]
        for region in mask["regions"]
    ]
    return TextTable(headings[:4], [row[:4] for row in rows], 4) if short else TextTable(headings, rows, 5)


def training(found: Json) -> list[str]:
    needed = found["training_memory"]
    return [f"Training the whole model on a CPU adds about {size(needed)} of memory."] if needed else []


def scoring(found: Json) -> str:
    run = found["run"]
    metric = Metric.pick(found["metric"])
    score = "undefined" if run["score"] is None else metric.say(run["score"])
    return f"The {metric.title} of seed {run['seed']} is {score} on the {run['scored_on']} {items(found)}."


def smoothing(run: Json) -> list[str]:
    return [
        f"Mean cosine similarity{f' in {tower}' if len(run['similarity']) > 1 else ''}: "
        f"{layers[0]:.2f} before the first layer, {layers[-1]:.2f} after the last."
        for tower, layers in run["similarity"].items()
    ]


def groups(found: Json, by: str) -> TextTable:
    run = found["run"]
    metric = Metric.pick(run["group_metric"])

    def row(group: Json) -> list[str]:
        score = "-" if group[metric.by] is None else metric.say(group[metric.by])
        gates = map(_gate, group.get("gates", {}).values())
        return [group["group"], f"{group[items(found)]:,}", f"{group['scored']:,}", score, *gates]

    rows = run[f"by_{by}"]
    gates = [f"Gate: {name}" for name in rows[0].get("gates", ())] if rows else []
    return TextTable(
        [by.capitalize(), items(found).capitalize(), "Scored", heading(metric), *gates], list(map(row, rows))
    )


def heading(metric: Metric) -> str:
    return metric.title[:1].upper() + metric.title[1:]


def per_class(found: Json) -> TextTable:
    """Of the `MOST_CLASSES` largest classes."""
    largest = sorted(found["run"]["per_class"].items(), key=lambda item: -item[1]["nodes"])[:MOST_CLASSES]
    rows = [
        [name, f"{scores['nodes']:,}", *(percent(scores[key]) for key in ("precision", "recall", "f1"))]
        for name, scores in largest
    ]
    return TextTable(["Class", items(found).capitalize(), "Precision", "Recall", "F1"], rows)


def predicted(item: Json) -> str:
    """What follows the name of a node or graph."""
    sure = f", with a probability of {percent(item['probability'])}" if "probability" in item else ""
    to_be = "to be in" if isinstance(item["prediction"], list) else "to be"
    label = "hidden or unknown" if item["label"] is None else _words(item["label"])
    return f"is predicted {to_be} {_words(item['prediction'])}{sure}. Its label is {label}."


def verdict(node: Json) -> str:
    homophily = "" if node["homophily"] is None else f" and a homophily of {percent(node['homophily'])}"
    return f"Node {node['id']} {predicted(node)} It has a degree of {node['degree']:,}{homophily}."


def reading(node: Json, most: int | None = None) -> TextTable:
    def entry(read: Json) -> str:
        name = f"{'node' if read['set'] == 'real' else read['set']} {read['id']}"
        return name + ("" if read["label"] is None else f" ({_words(read['label'])})") + f": {read['weight']:.2g}"

    rows = [
        [e["step"], e["expert"], ", ".join(map(entry, e["strongest"][:most])), _gate(e["gate"]), f"{e['entries']:,}"]
        for e in node["experts"]
    ]
    return TextTable(["Step", "Expert", "Strongest weights", "Gate", "Entries"], rows, 3)


def _words(label: Any) -> str:
    """A label or a prediction in any of its forms."""
    match label:
        case float():
            return f"{label:,.0f}" if 1000 <= abs(label) < 1e15 else f"{label:.4g}"
        case dict():
            return _some([f"{target} {_words(value)}" for target, value in label.items()])
        case list():
            return _some(label) or "no class"
    return label


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more


def _gate(gate: float | None) -> str:
    return "-" if gate is None else f"{gate:.2f}"


def _density(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-6 or not share else f"{100 * share:.7f}%"
