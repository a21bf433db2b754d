"""The one error that a user can mend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in the input. Its message names the place, the cause and the fix."""


@contextmanager
def at(key: str) -> Iterator[None]:
    """Name the place of a mistake."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def suggest(word: str, valid: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest valid one, or else all of them."""
    names = list(valid)
    by_lower_case = {name.lower(): name for name in names}
    if near := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[near[0]]}'?"
    return f"Choose from: {', '.join(names)}." if names else "None is defined."
