"""Builds the wheel and the sdist, and tries numhlo as a new user would.

For each Python, it is installed from the wheel and from a git URL, into empty environments outside the checkout, and
the tutorial is run there. The git URL gives the last commit, without the changes since.

Usage: python scripts/check_package.py [PYTHON...]
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRESS_BAR = re.compile(r".*\d+%\|.*\| *\S+/\S+ \[.*\] *")


def run(*command: str | Path, folder: Path) -> str:
    """Returns what the command wrote to stderr. It sees nothing of the checkout, and has a cache of its own."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMHLO_"))}
    variables["XDG_CACHE_HOME"] = str(folder / "cache")
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stderr


def new_environment(python: str, folder: Path, requirement: str | Path) -> Path:
    """Returns the folder of its commands."""
    folder.mkdir()
    commands = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    run(python, "-m", "venv", "venv", folder=folder)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pip")  # downloads are still shared
    run(commands / "python", "-m", "pip", "install", "--cache-dir", cache, requirement, folder=folder)
    return commands


def build(folder: Path) -> Path:
    """Returns the wheel, which is built from the sdist."""
    run(new_environment(sys.executable, folder, "build") / "python", "-m", "build", "-o", "dist", ROOT, folder=folder)
    (wheel,), (sdist,) = (list(folder.glob(f"dist/*{suffix}")) for suffix in (".whl", ".tar.gz"))
    tracked = subprocess.check_output(["git", "ls-files", "numhlo"], cwd=ROOT, text=True).splitlines()
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        for archive, names in ((wheel, zipped.namelist()), (sdist, tarred.getnames())):
            wanted = {"LICENSE", "numhlo/py.typed", *tracked}
            if missing := [file for file in wanted if not any(name.endswith(file) for name in names)]:
                sys.exit(f"{archive.name} lacks {', '.join(sorted(missing))}")
            print(f"Built {archive.name}, of {archive.stat().st_size // 1024} KiB.", flush=True)
    return wheel


def try_as_a_user(python: str, folder: Path, requirement: str | Path) -> None:
    commands = new_environment(python, folder, requirement)
    tutorial = [commands / "python", shutil.copy(ROOT / "examples" / "tutorial.py", folder)]
    for command in (tutorial, tutorial, [commands / "numhlo", "info"]):  # the second run loads from the disk cache
        lines = run(*command, folder=folder).splitlines()
        if noise := [line for line in lines if line.strip() and not PROGRESS_BAR.fullmatch(line)]:
            sys.exit("\n".join([f"`{' '.join(map(str, command))}` wrote to stderr:", *noise]))


def main(pythons: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"the wheel": build(Path(scratch, "build")), "git": f"git+{ROOT.as_uri()}"}
        for python in pythons:
            for name, requirement in sources.items():
                try_as_a_user(os.path.abspath(shutil.which(python) or python), Path(scratch, "user"), requirement)
                shutil.rmtree(Path(scratch, "user"))
                print(
                    f"{python}, from {name}: the tutorial ran, with no more than a progress bar on stderr.", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
