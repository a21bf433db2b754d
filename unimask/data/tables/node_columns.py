"""The part that each column of the node table plays in training: label, split, leak, feature or none."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unimask.data.arrays import from_arrays
from unimask.data.graph import has_label
from unimask.data.options import DataOptions
from unimask.data.sorting import in_id_order
from unimask.data.split_forms import ByTime, SplitForm
from unimask.data.splits import split
from unimask.data.tables.columns import Cells, infer_kind, read_columns
from unimask.data.tables.features import Encoded, learn_columns
from unimask.data.tables.label_columns import label_columns
from unimask.data.tables.labels import read_labels
from unimask.data.tables.leaks import Verdict, judge_columns
from unimask.data.tables.split_column import like_splits, read_split, split_column
from unimask.data.tables.table import TextTable, plain, some
from unimask.errors import InputError

log = logging.getLogger(__name__)


class Columns(dict[str, np.ndarray]):
    """Columns by their own names, found whatever the capitals and spacing."""

    def __missing__(self, name: str) -> np.ndarray:
        return {plain(key): values for key, values in self.items()}[plain(name)]

    def __contains__(self, name: object) -> bool:
        return plain(name) in map(plain, self)


def graph_columns(columns: Sequence[Cells], options: DataOptions) -> Columns:
    """The columns to group and to split by. The one that gives the time is made to sort."""
    found = Columns({cells.name: cells.groups for cells in columns if not cells.is_empty})
    for cells in columns:
        if isinstance(options.split, ByTime) and plain(cells.name) == plain(options.split.by):
            found[cells.name] = _times(cells)
    return found


def _times(cells: Cells) -> np.ndarray:
    """Numbers, or dates as 2024-01-31. A cell that is neither stays as it is, for the split to report."""
    if cells.is_plain_numbers:
        return cells.groups
    if infer_kind(cells) != "date":
        return cells.text if np.ma.is_masked(cells.numbers) else cells.numbers.data
    moments = np.rint(cells.dates.filled(np.nan) * 86400e3).astype("datetime64[ms]")
    written = np.datetime_as_string(moments, unit="auto").astype(object)
    return np.where(np.ma.getmaskarray(cells.dates), cells.text, written)


class NodeColumns:
    """Reads the labels and the split, and hides them and their copies from all that a model can see."""

    def __init__(self, nodes: TextTable, options: DataOptions, ids: list[str], seeds: Sequence[int]) -> None:
        self.nodes = nodes
        self.options = options
        self.visible = read_columns(nodes, nodes.others([nodes.id_column]), options)
        self.hidden: list[int] = []

        positions = label_columns(nodes, self.visible, options)
        self.labels = read_labels(read_columns(nodes, positions, options), options)
        self.notes = list(self.labels.notes)
        self._hide(positions)

        self.masks: dict[str, np.ndarray] = {}
        self.split_name = ""
        if cells := split_column(nodes, self.visible, options):
            self.masks = read_split(cells, has_label(self.labels.y))
            self.split_name = f"column '{cells.name}'"
            self.notes.append(f"split: from '{cells.name}'")
            self._hide([cells.position])

        self._listed = self._listed_features()
        self._kept = [*(self._listed or ()), *nodes.find_if_there(options.keep)]
        for position in set(self._kept) & set(self.hidden):
            key = "data.features" if position in (self._listed or ()) else "data.keep"
            raise InputError(
                f"{key}: '{nodes.names[position]}' holds the label or the split, which would leak. Take it out."
            )
        self._hide_splits()
        self._hide_leaks([nodes.names[position] for position in positions], self.training_rows(ids, seeds))

    def features(self) -> Encoded:
        """The features of the listed columns, or else of all that are useful."""
        nodes = self.nodes
        ignored = nodes.find_if_there(self.options.ignore)
        if self._listed is not None:
            positions = [position for position in dict.fromkeys(self._kept) if position not in ignored]
            return learn_columns(nodes, read_columns(nodes, positions, self.options), positions, self.options)
        # Held-out nodes are of groups that training never sees, so a group's name could only be memorised.
        group = None if isinstance(self.options.split, ByTime) else self._split_by()
        notes = []
        if group is not None and group not in self._kept:
            ignored.append(group)
            notes.append(f"features, left out, as it names the split's groups: {nodes.names[group]}")
        columns = [cells for cells in self.visible if cells.position not in ignored]
        encoded = learn_columns(nodes, columns, self._kept, self.options)
        return replace(encoded, notes=encoded.notes + notes)

    def _listed_features(self) -> list[int] | None:
        """The columns in `data.features`, or None for all."""
        if self.options.features is None:
            return None
        return [] if self.options.feature_file else self.nodes.find_all(self.options.features, "data.features")

    def _split_by(self) -> int | None:
        form = self.options.split
        return self.nodes.named([form.column]) if isinstance(form, SplitForm) and form.column else None

    def _hide(self, positions: Sequence[int]) -> None:
        self.hidden += positions
        self.visible = [cells for cells in self.visible if cells.position not in positions]

    def _suspects(self) -> list[Cells]:
        """The columns that the user has not vouched for."""
        spared = {*self._kept, self._split_by()}
        return [cells for cells in self.visible if cells.position not in spared and not cells.is_empty]

    def _hide_splits(self) -> None:
        found = like_splits(self._suspects(), self.masks)
        self.notes += [f"left out, as it looks like a split: {cells.name}" for cells in found]
        self._hide([cells.position for cells in found])

    def training_rows(self, ids: list[str], seeds: Sequence[int]) -> list[np.ndarray]:
        """The different sets of training nodes that these seeds give."""
        labels = self.labels
        graph = from_arrays(
            self.nodes.place,
            np.zeros((self.nodes.rows, 1), np.float32),
            np.zeros((2, 0), np.int64),
            labels.y,
            label_type=labels.label_type,
            classes=labels.classes,
            targets=labels.targets,
            masks=self.masks,
            split_name=self.split_name,
            given_ids=ids,
            columns=graph_columns(self.visible, self.options),
        )
        if self.options.node_order == "id":  # as `load` will, before any split is drawn
            graph = in_id_order(graph)
        rows = np.arange(graph.nodes) if graph.rows is None else graph.rows.numpy()
        trains = (rows[split(graph, self.options, seed).train.numpy()] for seed in seeds)
        return list({train.tobytes(): train for train in trains}.values())

    def _hide_leaks(self, label_names: list[str], trains: list[np.ndarray]) -> None:
        ignored = self.nodes.find_if_there(self.options.ignore)
        suspects = [cells for cells in self._suspects() if cells.position not in ignored]
        verdicts = judge_columns(suspects, self.labels, label_names, trains)
        leaks = [cells for cells, verdict in verdicts.items() if verdict == Verdict.LEAK]
        if leaks:
            names = some([cells.name for cells in leaks])
            self.notes.append(f"left out, as a copy of the label: {names}")
            log.warning(
                f"Left out, as each alone gives away the training labels: {names}. "
                "List a column in data.keep if it is known before the label is."
            )
            self._hide([cells.position for cells in leaks])
        for cells in [cells for cells, verdict in verdicts.items() if verdict == Verdict.STRONG][:8]:
            self.notes.append(
                f"'{cells.name}' alone gives every label, or nearly: is it known before the label is? "
                "If not, list it in data.ignore"
            )
