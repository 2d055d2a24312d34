"""Runs a script in a new Python process, where a crash or a hang is only a failed test."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numhlo

PATH = os.pathsep.join([str(Path(numhlo.__file__).parents[1]), str(Path(__file__).parent)])


def start_script(script, text=None, *arguments, **variables):
    """Writes `text` to the path `script` first, if given. `np` and `numhlo` are imported for it."""
    if text is not None:
        script.write_text("import numpy as np, numhlo\n" + textwrap.dedent(text), "utf-8")
    environment = {**os.environ, "PYTHONPATH": PATH, **{name: str(value) for name, value in variables.items()}}
    command = [sys.executable, str(script), *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output_of(process, seconds=1500):
    """What the process printed. It must succeed, with nothing on stderr."""
    try:
        printed, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), printed + errors
    return printed


def run_script(script, text=None, *arguments, **variables):
    return output_of(start_script(script, text, *arguments, **variables))
