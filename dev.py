"""Set up .venv beside this file, then run the demo or the checks.

python dev.py demo [ARGUMENTS FOR unimask run]
python dev.py test [ARGUMENTS FOR pytest]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
TORCH = "torch==2.13.0"  # the release that the tests and the figures in docs/ are made with


def python(*arguments: str, **settings: str) -> None:
    program = VENV / ("Scripts" if os.name == "nt" else "bin") / "python"
    if status := subprocess.call([program, "-m", *arguments], cwd=ROOT, env=os.environ | settings):
        sys.exit(status)


def install(target: str) -> None:
    if not (VENV / "pyvenv.cfg").exists():
        print(f"Installing into {VENV}. The first time takes a few minutes.", flush=True)
        venv.create(VENV, with_pip=True)
    python("pip", "install", "--quiet", TORCH, "--editable", target)


match sys.argv[1:]:
    case ["demo", *rest]:
        install(".")
        python("unimask", "run", "m3dphormer", *rest)
    case ["test", *rest]:
        install(".[test]")
        python("ruff", "check")
        python("ruff", "format", "--check")
        python("mypy")
        python("pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=loadfile", *rest, OMP_NUM_THREADS="1")
    case _:
        sys.exit(__doc__)
