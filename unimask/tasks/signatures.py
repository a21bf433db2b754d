"""Calling a user's factory, and the module that it makes, with the arguments that their signatures ask for."""

import inspect
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

from torch import nn

from unimask.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data

Factory = Callable[..., nn.Module]

_IN = ("in_features", "in_channels", "num_features")
_OUT = ("out_features", "out_channels", "num_classes")
_OF_GRAPH = ("edge_attr", "edge_weight", "batch")
_FEATURES = ("x", "input")


class Signature:
    """The names of a function's arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        every = inspect.signature(function).parameters.values()
        named = [one for one in every if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        self.names = [one.name for one in named]
        self.required = [one.name for one in named if one.default is one.empty]
        self.positional_only = [one.name for one in named if one.kind is one.POSITIONAL_ONLY]
        self.takes_any = not named and any(one.kind is one.VAR_POSITIONAL for one in every)


def call_factory(factory: Factory, data: "Data", outputs: int) -> Any:
    """`factory(in_features, out_features)`, `factory(data)` or `factory()`. Arguments of known names go by name."""
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            f"module: is a {type(factory).__name__}, and each seed needs a fresh module. "
            "Give a function that makes one: lambda in_features, out_features: ..."
        )
    sizes = [data.x.shape[1], outputs]
    signature = Signature(factory)
    if signature.takes_any:
        return factory(*sizes)
    known = dict.fromkeys(_IN, sizes[0]) | dict.fromkeys(_OUT, sizes[1]) | {"data": copy(data)}
    given = {name: known[name] for name in signature.names if name in known}
    unknown = [name for name in signature.required if name not in given]
    if len(signature.required) == 2 and "data" not in given:
        # The two sizes in order, under any names, as long as a name that is known stands in its place.
        by_place = dict(zip(signature.required, sizes, strict=True))
        if all(name in (*unknown, *usual) for name, usual in zip(by_place, (_IN, _OUT), strict=True)):
            given = by_place | given
    elif len(unknown) == 1 and not given:
        given = {unknown[0]: known["data"]}
    if missing := [name for name in unknown if name not in given]:
        raise InputError(
            f"module: the factory needs {', '.join(missing)}. It is given in_features and out_features, or data. "
            "Set the rest yourself, with functools.partial or a lambda."
        )
    positional = [given.pop(name) for name in signature.positional_only if name in given]
    return factory(*positional, **given)


def caller(module: nn.Module) -> Callable[["Data"], Any]:
    """A function that calls `module(x, edge_index, ...)`, `module(x)` or `module(data)` on a graph."""
    signature = Signature(module.forward)
    inputs = [name for place, name in enumerate(signature.names) if not place or name not in _OF_GRAPH]
    needed = [name for name in inputs if name in signature.required or name == "edge_index"]
    if len(needed) > 2 or not (inputs or signature.takes_any):
        raise InputError(
            f"module: {type(module).__name__}.forward takes ({', '.join(signature.names)}). It is called with "
            f"(x, edge_index) or with (data), and with {', '.join(_OF_GRAPH)} where it names them."
        )

    def call(data: "Data") -> Any:
        others = {
            name: getattr(data, name)
            for name in signature.names[1:]
            if name in _OF_GRAPH and (name in data or name in signature.required)
        }
        if "edge_index" in signature.names[1:]:
            return module(data.x, edge_index=data.edge_index, **others)
        if signature.takes_any or len(needed) == 2:
            return module(data.x, data.edge_index, **others)
        return module(data.x if inputs[0] in _FEATURES else copy(data), **others)

    return call
