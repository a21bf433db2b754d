"""Containers that hold weights under the names that a config or a plug-in gives them."""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from torch import nn

from unimask.errors import InputError
from unimask.nn.returned import described

Named = Mapping[str, nn.Module | nn.Parameter]
Part = TypeVar("Part", bound=nn.Module)


class Weights(nn.Module):
    """The modules and parameters of a score, router, readout, bias or operation: `w.query`."""

    def __init__(self, named: Named) -> None:
        super().__init__()
        if not isinstance(named, Mapping):
            raise InputError(f"a plug-in's `weights` gave {described(named)}. Return a dict of modules and parameters.")
        for name, value in named.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {list(weight.shape)}" for name, weight in self.named_parameters(recurse=False))


class Parts(nn.Module, Generic[Part]):
    """Modules by name, in written order. Unlike a `ModuleDict` it takes any name, such as `train` or `a.b`."""

    def __init__(self, parts: Mapping[str, Part] | None = None) -> None:
        super().__init__()
        self._keys: dict[str, str] = {}
        for name, part in (parts or {}).items():
            self[name] = part

    def __setitem__(self, name: str, part: Part) -> None:
        key = key_of(name)
        self._keys[name] = key
        self.add_module(key, part)

    def __getitem__(self, name: str) -> Part:
        return self._modules[self._keys[name]]  # type: ignore[return-value]

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def values(self) -> list[Part]:
        return [self[name] for name in self._keys]

    def items(self) -> list[tuple[str, Part]]:
        return [(name, self[name]) for name in self._keys]


_TAKEN = frozenset(["", *dir(Parts())])


def key_of(name: str) -> str:
    """A name as it stands in a `state_dict`: with no dot, and apart from every attribute of a module."""
    key = name.replace("%", "%25").replace(".", "%2E")
    return f"{key}%" if key in _TAKEN else key
