"""How a chain of row-wise operations is written: `[norm, mix, relu, dropout, add(0.5), {skip: [ffn]}]`."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationError

from unimask.errors import suggest
from unimask.nn.chaining import Operation
from unimask.nn.operations import Nested

_CALL = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*")


def parse(chain: Any) -> tuple[Operation, ...]:
    if not isinstance(chain, list):
        raise ValueError(f"{chain!r} is not a chain. Write a list, such as [linear, relu].")
    return tuple(_nested(item) if isinstance(item, dict) and len(item) == 1 else _call(item) for item in chain)


def _named(name: str, item: Any) -> Any:
    if name not in Operation.choices:
        raise ValueError(f"unknown operation {item!r}. {suggest(name, Operation.choices)}")
    return Operation.choices[name]


def _nested(item: dict[Any, Any]) -> Operation:
    ((name, written),) = item.items()
    kind = _named(str(name), item)
    if not issubclass(kind, Nested):
        raise ValueError(f"'{name}' holds no chain. Write it as {name}, with any number in brackets.")
    inner = parse(written)
    if uses(inner, "mix"):
        raise ValueError(f"'mix' cannot stand inside '{name}'. Write it in the block itself, with 'add' after it.")
    return kind(chain=inner)


def _call(item: Any) -> Operation:
    written = _CALL.fullmatch(str(item))
    name, arguments = written.groups() if written else (str(item), None)
    kind = _named(name, item)
    if issubclass(kind, Nested):
        raise ValueError(f"'{name}' needs a chain. Write {{{name}: [...]}}.")
    numbers = [number.strip() for number in arguments.split(",")] if arguments else []
    usage = f"{name}({', '.join(kind.model_fields)})"
    if numbers and not kind.model_fields:
        raise ValueError(f"'{name}' takes no number. Write it alone.")
    if len(numbers) > len(kind.model_fields):
        raise ValueError(f"{item!r} has too many numbers. Write {usage}.")
    try:
        return kind.model_validate(dict(zip(kind.model_fields, numbers, strict=False)))
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "missing":
            raise ValueError(f"{item!r} lacks its number {problem['loc'][0]}. Write {usage}.") from None
        fault = "is not valid" if problem["type"].endswith("parsing") or not problem["loc"] else "is out of range"
        place = f"Of {problem['loc'][0]} in {usage}: " if problem["loc"] else ""
        raise ValueError(f"{item!r} {fault}. {place}{problem['msg']}.") from None


def flattened(chain: tuple[Operation, ...]) -> list[Operation]:
    """Every operation, those of inner chains too."""
    inner = (flattened(operation.chain) for operation in chain if isinstance(operation, Nested))
    return [*chain, *(operation for operations in inner for operation in operations)]


def uses(chain: tuple[Operation, ...], name: str) -> int:
    return [operation.by for operation in flattened(chain)].count(name)


def _at_most(mixes: int) -> AfterValidator:
    def check(chain: list[Any]) -> list[Any]:
        if uses(parse(chain), "mix") > mixes:
            raise ValueError("'mix' stands once, in a block. For another, add a step.")
        return chain

    return AfterValidator(check)


_Written = Annotated[list[Any], BeforeValidator(lambda given: [] if given is None else given)]
WrittenChain = Annotated[_Written, _at_most(0)]
WrittenBlock = Annotated[_Written, _at_most(1)]
