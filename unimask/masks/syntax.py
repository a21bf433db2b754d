"""The grammar of mask expressions, and errors that point into one."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from unimask.errors import InputError

if TYPE_CHECKING:
    from lark import Lark, Tree

MAX_LENGTH = 4000
NAME = r"[^\W\d]\w*"

_GRAMMAR = rf"""
?union: meet | union OR meet -> binary
?meet: less | meet AND less -> binary
?less: chain | less MINUS chain -> binary
?chain: postfix | chain AT postfix -> binary
?postfix: atom | postfix TRANSPOSE -> transpose | postfix "^" NUMBER -> power
?atom: "(" union ")" | NUMBER -> number | NAME ("(" (union ("," union)*)? ")")? -> call
OR: "|"
AND: "&"
MINUS: "-"
AT: "@"
TRANSPOSE: /\.T\b/
NAME: /{NAME}/
NUMBER: /[0-9]{{1,18}}(\.[0-9]+)?/
%ignore /\s+/
"""
_MEANT = {"+": "|", "*": "& or @", "'": ".T", ".": ".T", "\\": "-", "[": "(", "]": ")", "\u2212": "-", "\u2013": "-"}


@dataclass(frozen=True)
class Expression:
    """An expression, and the name under `masks` that it defines, if any."""

    text: str
    name: str | None = None

    def pointing_at(self, position: int, message: str) -> str:
        start = max(0, position - 60)
        shown = "".join(letter if letter.isprintable() else " " for letter in self.text[start : position + 40])
        place = f"masks.{self.name}" if self.name else "mask"
        return f"{place}, at character {position + 1}: {message}\n  {shown}\n  {' ' * (position - start)}^"

    def error(self, position: int, message: str) -> InputError:
        return InputError(self.pointing_at(position, message))

    def parse(self) -> "Tree":
        from lark import UnexpectedCharacters, UnexpectedToken

        if len(self.text) > MAX_LENGTH:
            raise self.error(MAX_LENGTH, f"an expression may have {MAX_LENGTH} characters. Name its parts in 'masks'.")
        try:
            return _parser().parse(self.text)
        except UnexpectedCharacters as error:
            meant = _MEANT.get(error.char)
            fix = f"Did you mean {meant}?" if meant else "The operators are .T, ^k, @, -, & and |."
            raise self.error(error.pos_in_stream or 0, f"{error.char!r} means nothing here. {fix}") from None
        except UnexpectedToken as error:
            ended = error.token.type == "$END"
            position = len(self.text.rstrip()) if ended else error.token.start_pos
            found = "the expression ends too soon" if ended else f"unexpected '{error.token}'"
            raise self.error(position, f"{found}. {self._expected(position, error.expected)}") from None

    def _expected(self, position: int, tokens: set[str]) -> str:
        before = self.text[:position]
        if before.rstrip().endswith("^"):
            return "Write a whole number after ^, as in A^2."
        if "NAME" in tokens:
            return "Write a mask here, such as A, or an argument."
        if before.count("(") <= before.count(")"):
            return "Write an operator here: .T, ^k, @, -, & or |."
        return "Write an operator or ')' here. In YAML, quote an expression that has a comma."


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark(_GRAMMAR, start="union", parser="lalr", propagate_positions=True)
