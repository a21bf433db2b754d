"""A hash of live Python objects, with the user's own code as it is loaded and all the values that it refers to.

A file's text would not do: a factory may be a notebook's lambda, or read a width that a script sets as it runs.
"""

import dis
import hashlib
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import torch

from unimask.origins import is_ours

_FOLDERS = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
_INSTALLED = [Path(folder).resolve() for folder in _FOLDERS]
_NOT_OF_THE_CODE = {"__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_SLOTS = (GetSetDescriptorType, MemberDescriptorType)


def digest(*objects: Any) -> str | None:
    """Equal only for objects that do the same, though not always for those. None if a part cannot be followed."""
    hashed = hashlib.sha256()
    try:
        _Follower(SimpleNamespace(write=hashed.update)).dump(objects)
    except Exception:  # pickle raises whatever an object's own methods raise
        return None
    return hashed.hexdigest()


def own_modules() -> list[ModuleType]:
    """The imported modules that are the user's own files."""
    return [module for name, module in list(sys.modules.items()) if _file_of(name) and not _is_installed(name)]


class _Follower(pickle.Pickler):
    """Pickle walks values and their cycles. It would write code by its name, and this writes its content."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # or the bytes would depend on which equal strings are one object
            return value.encode(errors="backslashreplace")
        if type(value) in (set, frozenset):  # whose order differs between processes
            return sorted(value, key=repr)
        return None

    def reducer_override(self, value: Any) -> Any:
        if value is _Content:
            return NotImplemented
        content = _content_of(value)
        return NotImplemented if content is None else (_Content, (), content)


class _Content:
    """Stands for an object in the pickle, which is never loaded."""


def _content_of(value: Any) -> Any:
    """None for what pickle can write itself."""
    match value:
        case torch.Tensor():
            parts = [value]
            if value.layout != torch.strided:
                listed = value.to_sparse_coo().coalesce()
                parts = [listed.indices(), listed.values()]
            raw = [part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy() for part in parts]
            return str(value.dtype), tuple(value.shape), value.requires_grad, raw
        case ModuleType() if _is_installed(value.__name__):
            return value.__name__, _version(value.__name__)
        case ModuleType():
            return [(name, inner) for name, inner in vars(value).items() if not name.startswith("__")]
        case type() | FunctionType() if _is_a_library_name(value):
            return value.__module__, value.__qualname__, _version(value.__module__)
        case type():
            members = [(name, inner) for name, inner in vars(value).items() if name not in _NOT_OF_THE_CODE]
            return value.__name__, value.__bases__, [pair for pair in members if not isinstance(pair[1], _SLOTS)]
        case FunctionType():
            names = dict.fromkeys(_globals_read(value.__code__))
            read = [(name, value.__globals__[name]) for name in names if name in value.__globals__]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), read, enclosed
        case CodeType():
            arguments = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_varnames
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, value.co_flags, arguments
        case staticmethod() | classmethod():
            return type(value), value.__func__
        case property():
            return value.fget, value.fset
        case cached_property():
            return (value.func,)
    return None


def _globals_read(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif instruction.opname == "IMPORT_NAME" and not _is_installed(instruction.argval):
            raise pickle.PicklingError("The user's code that a function imports may not be loaded yet.")
        elif isinstance(instruction.argval, CodeType):
            yield from _globals_read(instruction.argval)


def _is_a_library_name(value: Any) -> bool:
    """Whether an installed package has this function or class under its name. It has no lambda that it made for us."""
    if not _is_installed(value.__module__ or ""):
        return False
    if isinstance(value, type):
        return "<locals>" not in value.__qualname__
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    if is_ours(package) or package in sys.builtin_module_names:
        return True
    file = _file_of(package)
    if package and package not in sys.modules and (spec := find_spec(package)):
        file = spec.origin
    return file is not None and any(map(Path(file).resolve().is_relative_to, _INSTALLED))


def _file_of(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__")


def _version(module: str) -> str:
    return str(getattr(sys.modules.get(module.partition(".")[0]), "__dict__", {}).get("__version__"))
