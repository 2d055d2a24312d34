"""The `numhlo` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numhlo
from numhlo.api.compiled import Compiled
from numhlo.api.inspection import Lowered, certain_error
from numhlo.api.methods import Method
from numhlo.cli.targets import UsageError, load_function, parse_arguments
from numhlo.runtime import disk_cache
from numhlo.runtime.failures import size_text

_FORMATS: dict[str, Callable[[Lowered], Any]] = {
    "stablehlo": lambda lowered: lowered.stablehlo,
    "graph": lambda lowered: lowered.graph,
    "hlo": lambda lowered: lowered.optimized_hlo,
    "llvm": lambda lowered: lowered.llvm_ir,
    "report": Lowered.report,
    "html": Lowered.html,
}
_EXAMPLES = """\
arguments:
  f32[3,4]  float64[8]  bool[]  3x4    an array; a bare shape is float64
  f32  i64                             a NumPy scalar
  5  0.1  True  None  "'same'"         a Python value
  "[f32[3], {'b': i32[2]}]"            lists, tuples and dictionaries of those
  axis=0                               a keyword argument

example:
  numhlo ir model.py:predict "f32[32,2]" 0.5 --format graph
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    if rest and (options.command is not _ir or any(text.startswith("--") for text in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.rest = rest  # arguments of the function that came after an option
    try:
        text = options.command(options)
        if getattr(options, "output", None):
            Path(options.output).write_text(text + "\n", "utf-8", "backslashreplace")
        else:
            encoding = sys.stdout.encoding or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, numhlo.NumhloError, OSError) as error:
        print(f"numhlo: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("numhlo", description=numhlo.__doc__)
    parser.add_argument("--version", action="version", version=f"numhlo {_version('numhlo')}")
    parser.set_defaults(command=lambda options: parser.format_help().rstrip())
    commands = parser.add_subparsers(title="commands")

    ir = commands.add_parser(
        "ir", help="print what a function becomes", epilog=_EXAMPLES, formatter_class=argparse.RawTextHelpFormatter
    )
    ir.add_argument("function", help="file.py:function or module:function; the file is imported, not run as a script")
    ir.add_argument("arguments", nargs="*", help="one for each argument of the call, as below")
    ir.add_argument("-f", "--format", choices=[*_FORMATS, "explain"], default="stablehlo", help="default: stablehlo")
    ir.add_argument("-o", "--output", metavar="FILE", help="write to this file")
    ir.set_defaults(command=_ir)

    commands.add_parser("info", help="report versions and devices").set_defaults(command=_info)

    cache = commands.add_parser("cache", help="show or clear the disk cache")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    cache.set_defaults(command=_cache)
    return parser


def _ir(options: argparse.Namespace) -> str:
    args, kwargs = parse_arguments([*options.arguments, *options.rest])
    with contextlib.redirect_stdout(sys.stderr):  # what the file prints is no part of the IR
        function = load_function(options.function, args, kwargs)
    compiled = function if isinstance(function, (Compiled, Method)) else numhlo.compile(function)
    if options.format == "explain":
        return compiled.explain(*args, **kwargs)
    lowered = compiled.lower(*args, **kwargs)
    if certain := certain_error(lowered._program):
        raise numhlo.NumhloError(certain)
    return str(_FORMATS[options.format](lowered)).rstrip()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _info(options: argparse.Namespace) -> str:
    rows = {package: _version(package) for package in ("numhlo", "numpy", "jaxlib", "jax", "llvmlite", "scipy")}
    rows["python"] = f"{platform.python_version()} on {platform.platform()}"
    rows["devices"] = ", ".join(map(str, numhlo.devices()))
    rows["cache"] = str(disk_cache.folder() or "off")
    rows |= {name: value for name, value in sorted(os.environ.items()) if name.startswith(("NUMHLO_", "XLA_FLAGS"))}
    return _table(rows)


def _cache(options: argparse.Namespace) -> str:
    removed = disk_cache.clear() if options.action == "clear" else None
    found = disk_cache.summary()
    if found.folder is None:
        return f"The disk cache is off: {disk_cache.FOLDER_VARIABLE} turns it on."
    if removed is not None:
        if found.entries:
            raise numhlo.NumhloError(f"{found.entries} programs in {found.folder} could not be removed.")
        return f"Removed {removed} programs from {found.folder}."
    rows = {"folder": str(found.folder), "programs": str(found.entries)}
    rows["size"] = f"{size_text(found.bytes)} of at most {size_text(found.limit)}"
    return _table(rows | ({"problem": found.problem} if found.problem else {}))


def _table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows.items())
