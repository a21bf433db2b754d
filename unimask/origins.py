"""Where code comes from, and digests that change when it is edited."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path
from uuid import uuid4

PACKAGE = Path(__file__).parent
_INSTALLED = [Path(sysconfig.get_path(kind)).resolve() for kind in ("stdlib", "purelib", "platlib")]


@dataclass(frozen=True)
class Origin:
    """The module that defined a class, as it was at that moment."""

    module: str
    file: Path | None
    digest: str
    """Of the file, and of the user's own modules that it imports. Without a file, as in a notebook, it is random."""

    @classmethod
    def of(cls, module: str) -> "Origin":
        file = _file_of(module)
        if file is None:
            return cls(module, None, uuid4().hex)
        if is_ours(module):
            return cls(module, file, PACKAGE_DIGEST_AT_IMPORT)
        return cls(module, file, _digest(_with_own_imports(module)))

    def digest_now(self) -> str:
        """Of the file alone, as it is on disk now."""
        return _digest([self.file] if self.file else [])

    def is_same_code(self, other: "Origin") -> bool:
        """Whether both are one module or file, however edited since, or exact copies."""
        same_file = self.file is not None and self.file == other.file
        return self.module == other.module or same_file or self.digest == other.digest

    def __str__(self) -> str:
        return str(self.file or self.module)


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "unimask"


def package_digest() -> str:
    """Of unimask's own source, as it is on disk now."""
    files = sorted(PACKAGE.rglob("*.py"), key=Path.as_posix)
    return _digest([file for file in files if file.stem.isidentifier()])  # not an editor's lock or backup files


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with suppress(OSError):  # deleted since it was listed
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).resolve() if file and Path(file).is_file() else None


def _with_own_imports(module: str) -> list[Path]:
    """The files of a module and of all that it imports, leaving out unimask and other installed packages."""
    package = module.partition(".")[0]
    files: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        file = _file_of(name)
        if name in files or file is None or is_ours(name):
            continue
        if name.partition(".")[0] == package or not any(map(file.is_relative_to, _INSTALLED)):
            files[name] = file
            with suppress(OSError, SyntaxError, ValueError, ImportError):  # a compiled extension, say
                waiting += _imports(file.read_bytes(), sys.modules[name].__package__)
    return list(files.values())


@lru_cache(64)
def _imports(source: bytes, package: str | None) -> list[str]:
    return [name for node in ast.walk(ast.parse(source)) for name in _modules_named(node, package)]


def _modules_named(node: ast.AST, package: str | None) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parent = resolve_name("." * node.level + (node.module or ""), package)
        yield parent
        yield from (f"{parent}.{alias.name}" for alias in node.names)


PACKAGE_DIGEST_AT_IMPORT = package_digest()
