"""Whether the first row of a table holds the names of its columns."""

import re
from dataclasses import dataclass, field

from unimask.data.encoder import Encoder
from unimask.data.options import DataOptions
from unimask.data.tables.delimited import Rows
from unimask.data.tables.ends import END_NAMES
from unimask.data.tables.ids import ID_NAMES, usual_id_columns
from unimask.data.tables.label_columns import LABEL_NAMES
from unimask.data.tables.table import TextTable, plain

NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
ENOUGH_ROWS = 20


@dataclass
class Headers:
    """Judges the first rows of the two tables."""

    options: DataOptions
    encoder: Encoder | None
    edge_notes: list[str] = field(default_factory=list)

    def of_nodes(self, rows: Rows) -> bool:
        if self.options.header is not None:
            return self.options.header
        first = rows[0]
        labels = self.options.label if isinstance(self.options.label, list) else [self.options.label]
        given = [name for name in (self.options.id, *labels) if isinstance(name, str)]
        usual = [name for name in (*ID_NAMES, *LABEL_NAMES) if name != "y"]  # y may be a yes
        if set(map(plain, usual + given)) & set(map(plain, first)):
            return True
        below = [[row[column] for row in rows[1:] if column < len(row) and row[column]] for column in range(len(first))]
        if self._counts_columns(first) and (not first[0] or len(first) > 3 or "0" in below[0]):
            return True
        over_numbers = [
            name
            for name, cells in zip(first, below, strict=True)
            if name and cells and all(map(NUMBER.fullmatch, cells))
        ]
        if over_numbers:
            return not all(NUMBER.fullmatch(name) or plain(name) in ("na", "nan") for name in over_numbers)
        return not any(name in cells for name, cells in zip(first, below, strict=True))

    def of_edges(self, rows: Rows, nodes: TextTable) -> bool:
        """A row that names a node is an edge. So is one of numbers, whose unknown ids are then reported."""
        options = self.options
        for given in (options.edge_header, options.header):
            if given is not None:
                return given
        names = set(map(plain, rows[0]))
        by_position = isinstance(options.source, int) or isinstance(options.target, int)
        pairs = (*END_NAMES, (options.source, options.target))
        if not by_position and any(names >= set(map(plain, pair)) for pair in pairs):
            return True
        ends = rows[0][:2]
        known = set().union(*(nodes.held(column, ends) for column in usual_id_columns(nodes, options)))
        if self._counts_columns(rows[0]):
            return self._is_pandas_header(rows, names_nodes=known == {"0", "1"})
        recurs = any(end in row[:2] for row in rows[1:] for end in ends)
        return not (all(ends) and (known or recurs or all(map(NUMBER.fullmatch, ends))))

    def _counts_columns(self, row: list[str]) -> bool:
        """Whether a row is 0, 1, ..., which pandas writes above columns without names."""
        if self.encoder and self.encoder.reads_by_position:
            return False
        cells = row if row[0] else row[1:]
        return len(cells) > 1 and cells == [str(position) for position in range(len(cells))]

    def _is_pandas_header(self, rows: Rows, names_nodes: bool) -> bool:
        """0,1 is also how a sorted list of edges begins. Any other list has no reason to."""
        if not rows[0][0] or len(rows[0]) > 3:
            return True
        pairs = [row[:2] for row in rows[1:]]
        is_numbered = all(re.fullmatch(r"[0-9]{1,18}", cell) for pair in pairs for cell in pair)
        if not names_nodes and not {"0", "1"} & {cell for pair in pairs for cell in pair}:
            is_header = True
        elif is_numbered and len(pairs) >= ENOUGH_ROWS:
            goes_on_in_order = all(min(map(int, pair)) <= 5 for pair in pairs[:4])
            is_header = not goes_on_in_order or ["0", "1"] in pairs
        else:
            is_header = False
        taken, other = ("a header", "false") if is_header else ("an edge", "true")
        self.edge_notes.append(
            f"took the first row, {','.join(rows[0])}, for {taken}; else set data.edge_header={other}"
        )
        return is_header
