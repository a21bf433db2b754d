"""Which columns of the edge table hold each edge's source and target."""

import re
from itertools import permutations, product

from unimask.data.encoder import Encoder
from unimask.data.options import DataOptions
from unimask.data.tables.ids import ROW_NUMBER_NAME, IdColumn
from unimask.data.tables.layouts import refuse_other_layouts
from unimask.data.tables.table import TextTable, plain, some, words
from unimask.data.tables.values import canonical
from unimask.errors import InputError

END_NAMES = (("source", "target"), ("src", "dst"), ("from", "to"))
"""Columns of just these names are the ends, whatever they hold."""
DIRECTION_WORDS = (
    *END_NAMES,
    *product(("src", "source", "origin", "orig"), ("dest", "destination", "tgt", "trg")),
    *product(("sender",), ("receiver", "recipient")),
    ("start", "end"),
    ("head", "tail"),
    ("citing", "cited"),
    ("parent", "child"),
    ("caller", "callee"),
    ("follower", "followee"),
    ("payer", "payee"),
    ("buyer", "seller"),
    ("lender", "borrower"),
    ("winner", "loser"),
)
"""Names that differ only in such a pair, as `:START_ID` and `:END_ID`, are the ends if their cells are ids."""
ORDER_WORDS = (("u", "v"), ("i", "j"), ("1", "2"), ("a", "b"), ("left", "right"))
"""The same, for pairs that any two columns of one kind might have."""
AMOUNT_NAME = re.compile(
    r"(^|_)(weights?|counts?|amount|ratings?|score|value|distance|length|cost|duration|time|timestamp|date|year|type"
    r"|relation)(_|$)|^edge_?id$|:(int|long|float|double)$"
)
RELATION_WORD = re.compile(
    r"friend|follow|contact|partner|peer|neighbo|manager|boss|parent|child|mother|father|spouse|mentor|supervis|refer"
    r"|invit|cit(ed|ing)|other|link|relat|connect|repl|target|source|next|prev|node|vertex|call|send|receiv"
)
KIND_WORDS = {"user", "customer", "author", "item", "product", "movie", "book", "song", "paper", "drug", "disease"}
SAMPLE_ROWS = 2000
MAX_NAMED = 40
"""Named pairs are looked for among this many columns."""


class EndChooser:
    """Finds the two ends among an edge table's columns: by the options, by name, and then by which cells are ids."""

    def __init__(self, edges: TextTable, candidates: list[IdColumn], options: DataOptions) -> None:
        self.edges = edges
        self.candidates = candidates
        given = {"data.source": options.source, "data.target": options.target}
        self.given = [None if name is None else edges.find(name, option) for option, name in given.items()]
        self._samples: dict[int, list[str]] = {}

    def cells(self, column: int) -> list[str]:
        """A canonical sample of a column."""
        if column not in self._samples:
            (sample,) = self.edges.sample([column], SAMPLE_ROWS)
            self._samples[column] = [canonical(cell) for cell in sample if cell]
        return self._samples[column]

    def choose(self, encoder: Encoder | None) -> list[int]:
        edges = self.edges
        trained = [encoder.ends] if encoder and encoder.ends else []
        for pair in (*trained, *END_NAMES):
            positions = [position for name in pair if (position := edges.named([name])) is not None]
            if len(positions) == 2:
                return self._complete(positions)
        columns = edges.others([])
        if None not in self.given or (encoder and encoder.reads_by_position):
            return self._complete(columns)
        refuse_other_layouts(edges, columns, nodes=self.candidates[0].nodes.rows)
        possible = [column for column in columns if not self._is_no_end(column)]
        if len(columns) <= 2 or len(possible) < 2:
            return self._complete(columns)
        if edges.headed and (named := self._named_pair(possible)):
            return self._complete(named)
        return self._complete(possible if len(possible) == 2 else self._by_cells(possible))

    def _complete(self, likely: list[int]) -> list[int]:
        """The given ends, with the first `likely` columns for those that are not given."""
        spare = [column for column in likely if column not in self.given]
        ends = [spare.pop(0) if column is None and spare else column for column in self.given]
        if None in ends or ends[0] == ends[1]:
            raise self._question("needs two columns, for each edge's source and target")
        return [column for column in ends if column is not None]

    def _question(self, problem: str) -> InputError:
        return InputError(f"{self.edges.place}: {problem}. Set data.source and data.target. {self.edges.hint()}")

    def _fit(self, column: int) -> float:
        """The share of a column's cells that are ids."""
        return max(candidate.share_of(self.cells(column)) for candidate in self.candidates)

    def _spread(self, column: int) -> int:
        """Counts and codes pass for ids too, but they repeat a few values where ends range over the nodes."""
        return len(set(self.cells(column)))

    def _is_no_end(self, column: int) -> bool:
        """Whether a column is named as an amount or a row number, or holds the edges' own ids."""
        name = self.edges.names[column]
        if AMOUNT_NAME.search(plain(name)) or ROW_NUMBER_NAME.fullmatch(plain(name)):
            return True
        is_like_a_key = "id" in words(name) and self._spread(column) == len(self.cells(column))
        return is_like_a_key and self.edges.rows > 2 * len(self.candidates[0].text) and self._fit(column) < 0.5

    def _named_pair(self, columns: list[int]) -> list[int] | None:
        names = {column: words(self.edges.names[column]) for column in columns[:MAX_NAMED]}
        names = {column: name for column, name in names.items() if not "".join(name).isdigit()}
        for differing in (*DIRECTION_WORDS, *ORDER_WORDS):
            pairs = [
                [source, target]
                for source, target in permutations(names, 2)
                if _differences(names[source], names[target]) == [differing]
                and self._bears_out([source, target], columns, says_direction=differing in DIRECTION_WORDS)
            ]
            pairs = [pair for pair in pairs if "id" in names[pair[0]]] or pairs  # from_id, not from_port
            if len(pairs) == 1:
                return pairs[0]
        return None

    def _bears_out(self, pair: list[int], columns: list[int], says_direction: bool) -> bool:
        """Whether a named pair holds ids, and no two other columns hold them more convincingly."""
        if not self.edges.rows:
            return True
        fit = min(map(self._fit, pair))
        wider = 2 * min(map(self._spread, pair))
        others = [column for column in columns if column not in pair and self._fit(column) >= 0.9 * fit]
        rivals = [column for column in others if self._spread(column) > wider]
        if says_direction:
            return fit > 0 and len(rivals) < 2
        return fit > 0 and len(others) < 2 and not rivals

    def _by_cells(self, columns: list[int]) -> list[int]:
        first_two = self._complete(columns)
        bar = 0.9 * min(map(self._fit, first_two))
        fitting = [column for column in columns if self._fit(column) > bar]
        if len(fitting) < 2:
            return first_two  # whose unknown ids are then reported
        if bar:
            # Without a header it is the custom that the ends come first, and it takes more to doubt that.
            limit = min(map(self._spread, first_two)) * (0.5 if self.edges.headed else 2)
            if all(self._spread(column) <= limit for column in fitting if column not in first_two):
                return first_two
        elif len(fitting) == 2 and min(map(self._fit, fitting)) > 0.9:
            narrow, wide = sorted(map(self._spread, fitting))
            if 4 * narrow >= wide:
                return fitting
        names = [f"'{self.edges.names[column]}'" for column in fitting]
        raise self._question(f"the cells of {some(names)} all pass for node ids")

    def refuse_two_kinds(self, ends: list[int], ids: IdColumn) -> None:
        """Users and movies are often both numbered from 1, and movie 7 is not user 7."""
        names = [self.edges.names[end] for end in ends]
        if self.given != [None, None] or not are_two_kinds(names, ids.name):
            return
        if shared := set(self.cells(ends[0])) & set(self.cells(ends[1])):
            raise InputError(
                f"{self.edges.place}: '{names[0]}' and '{names[1]}' look like two kinds of node, yet both hold the id "
                f"{min(shared)[:80]!r}. Give each kind ids of its own, such as u7 and m7. If they are one kind, say so "
                "with data.source and data.target."
            )


def _differences(first: list[str], second: list[str]) -> list[tuple[str, str]]:
    """The pairs of words in which two names of one length differ."""
    if len(first) != len(second):
        return []
    return [(one, other) for one, other in zip(first, second, strict=True) if one != other]


def are_two_kinds(names: list[str], id_name: str) -> bool:
    """Whether two names stand for different things, as against two parts that one kind of thing plays."""
    first, second, listed = ({w for w in words(name) if w != "id" and not w.isdigit()} for name in (*names, id_name))
    if not first or not second or first & second or any(map(RELATION_WORD.match, first | second)):
        return False
    if any(set(pair) <= first | second for pair in (*DIRECTION_WORDS, *ORDER_WORDS)):
        return False
    both_are_ids = all("id" in words(name) for name in names)
    return both_are_ids or listed in (first, second) or bool(first & KIND_WORDS and second & KIND_WORDS)
