"""Set up .venv beside this file, then run the demo or the checks.

python dev.py demo [ARGUMENTS FOR unimask run]
python dev.py test [ARGUMENTS FOR pytest]
python dev.py versions    a short demo on the lowest declared versions and on the newest Python; needs micromamba
"""

# This file keeps to the syntax of Python 3.6, so that an old Python gets as far as the message below.
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
VENV_PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH = "torch==2.13.0"  # the release that the tests and the figures in docs/ are made with
PYPROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
PYTHONS = re.findall(r"Python :: (3\.\d+)", PYPROJECT)
SUPPORTED = f"Python {PYTHONS[0]} to {PYTHONS[-1]}"  # unimask needs Python 3.11 or newer

if sys.version_info < tuple(map(int, PYTHONS[0].split("."))):
    sys.exit(f"This is Python {platform.python_version()}. Run dev.py with {SUPPORTED}; see docs/install.md.")


def run(*command: "str | Path", folder: "str | Path" = ROOT, **settings: str) -> None:
    """A command that must succeed."""
    status = subprocess.call(command, cwd=folder, env=os.environ | settings)
    if status:
        sys.exit(status)


def python(*arguments: str, **settings: str) -> None:
    run(VENV_PYTHON, "-m", *arguments, **settings)


def output_of(*command: "str | Path") -> "bytes | None":
    """What a command prints, or None if it fails."""
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None


def venv_works() -> bool:
    """Whether .venv is whole, and was made by this version of Python for this platform."""
    kind = "import sysconfig; print(*sysconfig.get_config_vars('py_version_short', 'EXT_SUFFIX'))"
    if not (VENV / "pyvenv.cfg").exists():
        return False
    if output_of(VENV_PYTHON, "-c", kind) != output_of(sys.executable, "-c", kind):
        return False
    pip = [VENV_PYTHON, "-m", "pip", "--version"]
    if not output_of(*pip):
        output_of(VENV_PYTHON, "-m", "ensurepip")  # uv makes environments without pip
    return bool(output_of(*pip))


def make_venv() -> None:
    if VENV.exists():
        print(f"Replacing {VENV}, which is unfinished or was made by another Python.")
    print(f"Installing into {VENV}. The first time takes a few minutes.", flush=True)
    # As `python -m venv` does. A copy of uv's Python on macOS cannot find its own library.
    venv.create(VENV, clear=True, with_pip=True, symlinks=os.name != "nt")


def pinned_torch() -> list[str]:
    """Installs the pinned torch and returns its pin, or returns none where it has no wheel."""
    if output_of(VENV_PYTHON, "-m", "pip", "install", "--no-deps", "--only-binary=torch", TORCH) is not None:
        return [TORCH]
    print(f"pip cannot install {TORCH} for this Python and platform. Trying any torch that fits.", flush=True)
    return []


def install(target: str) -> None:
    if not venv_works():
        make_venv()
    command = [VENV_PYTHON, "-m", "pip", "install", "--quiet", "--prefer-binary", *pinned_torch(), "--editable", target]
    if subprocess.call(command, cwd=ROOT):
        sys.exit(f"The installation failed. unimask is tested on {SUPPORTED}; see docs/install.md.")


def demo(*arguments: str) -> None:
    install(".")
    python("unimask", "run", "m3dphormer", *arguments)


def test(*arguments: str) -> None:
    install(".[test]")
    python("ruff", "check")
    python("ruff", "format", "--check")
    python("mypy")
    run(VENV_PYTHON.with_name("lint-imports"))
    python("pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=loadfile", *arguments, OMP_NUM_THREADS="1")


def versions() -> None:
    import tomllib

    if not shutil.which("micromamba"):
        sys.exit("This needs micromamba, which fetches other Pythons and CPU builds of torch from conda-forge.")
    declared = tomllib.loads(PYPROJECT)["project"]["dependencies"]
    lowest = [re.sub(r"^([\w.-]+)>=", r"\1==", requirement) for requirement in declared]
    short_demo(PYTHONS[0], lowest)
    short_demo(PYTHONS[-1], declared)


def short_demo(version: str, requirements: list[str]) -> None:
    """Install the package as a user would, in a new environment, and train for a few epochs."""
    (torch,) = (requirement for requirement in requirements if re.match(r"torch[=>]", requirement))
    print(f"The demo on Python {version} with {torch}:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder, "environment")
        program = prefix / ("python.exe" if os.name == "nt" else "bin/python")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels"]
        fetch(*create, "--channel=conda-forge", f"python={version}", torch.replace("torch", "pytorch-cpu"), "pip")
        pip = [program, "-I", "-m", "pip", "install", "--quiet", "--no-compile", "--root-user-action=ignore"]
        fetch(*pip, "--only-binary=:all:", *requirements, ROOT)
        arguments = ["run", "m3dphormer", "--set", "train.epochs=5", "--out", "run"]
        run(program, "-I", "-m", "unimask", *arguments, folder=folder, OMP_NUM_THREADS="1")


def fetch(*command: "str | Path") -> None:
    """A command that downloads, and so gets a second try."""
    if subprocess.call(command):
        run(*command)


if __name__ == "__main__":
    if sys.argv[1:] == ["versions"]:
        versions()
    elif sys.argv[1:2] == ["demo"]:
        demo(*sys.argv[2:])
    elif sys.argv[1:2] == ["test"]:
        test(*sys.argv[2:])
    else:
        sys.exit(__doc__)
