"""`--node` and `--graph`: the one prediction that the user asks about."""

from dataclasses import dataclass

from unimask.data import Graph
from unimask.diagnostics.inspection import rows_of
from unimask.errors import InputError, at
from unimask.training.trained import Trained


@dataclass(frozen=True)
class Question:
    """The id of a node or of a graph, or neither."""

    node: str | int | None = None
    graph: str | int | None = None
    label: str | int | None = None
    """For a graph, the class or target to explain."""

    @property
    def output_name(self) -> str | None:
        return None if self.label is None else str(self.label)

    def check(self, trained: Trained | None) -> None:
        """Before any data is read."""
        if self.label is not None and self.graph is None:
            raise InputError(
                "--label: chooses what --graph explains. Add --graph ID, or for a column --set data.label."
            )
        for level, asked in {"node": self.node, "graph": self.graph}.items():
            if asked is None:
                continue
            if trained is None:
                raise InputError(
                    f"--{level}: explains a prediction, so it needs a run folder. Train one with `unimask run`."
                )
            if trained.encoder.level == "link":
                raise InputError(f"--{level}: this run predicts links. Score some with `unimask predict --pairs`.")
            if level != (own := trained.encoder.level):
                raise InputError(f"--{level}: this run predicts for each {own}. Use --{own} with the id of one.")

    def rows(self, data: Graph) -> list[int]:
        """Those with the id. A table may list one molecule several times."""
        asked = self.graph if self.node is None else self.node
        if asked is None:
            return []
        with at(f"--{data.level}"):
            rows = rows_of(data, [asked])
        if data.level == "node":
            return rows
        rows = [row for row, name in enumerate(data.ids) if name == str(asked)]
        if len({_content(data.take_graphs([row])) for row in rows}) > 1:
            raise InputError(
                f"--graph: {len(rows)} different graphs of {data.name} have the id '{asked}'. Give each its own."
            )
        return rows


def _content(graph: Graph) -> tuple[bytes, ...]:
    return tuple(part.numpy().tobytes() for part in (graph.x, graph.edge_index, graph.edge_attr) if part is not None)
