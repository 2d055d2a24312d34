"""Runs Python in a virtual environment with numhlo installed, and makes that environment first if need be.

Usage: python in_venv.py [--extras test,lint] ARGUMENTS_FOR_PYTHON...
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("numhlo needs Python 3.11 or newer.")
    extras = ""
    if arguments[:1] == ["--extras"]:
        if len(arguments) < 2 or arguments[1].startswith("-"):
            sys.exit("--extras needs names, as in `--extras test,lint`.")
        extras, arguments = f"[{arguments[1]}]", arguments[2:]
    folder = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    digest = hashlib.sha256(f"{ROOT}{extras}".encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = folder / f"installed-{digest[:16]}"
    if not stamp.exists():
        print(f"Installing numhlo{extras} in {folder.name} ...", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable"]
        if status := subprocess.call([*install, f"{ROOT}{extras}"]):
            return status
        stamp.touch()
    if os.name != "nt":
        os.execv(python, [python, *arguments])  # a waiting parent would answer Ctrl-C by killing its child
    return subprocess.call([python, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
