"""The HTML view. The user's text enters it only through `_text`, and its script holds no data."""

from __future__ import annotations

import base64
import collections
import difflib
import hashlib
import html
import linecache
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources

from numhlo import passes
from numhlo.ir import Region
from numhlo.ir import primitives as p
from numhlo.ir.printer import graph_lines
from numhlo.passes import partitioning
from numhlo.program.backends.interface import Placement
from numhlo.program.program import Program

Place = tuple[str, int]  # a file and a line

_CONTEXT = 3  # lines of source around those that made an operation
_DIFF_LINES = 400  # of one pass
_ALIGNED_LINES = 3000  # aligning two texts takes quadratic time, so longer ones are compared without their order
_ALIAS = re.compile(r"#loc\d*")
_FILE_AND_LINE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):\d+')
_TRAILING_LOCATION = re.compile(r" loc\((#loc\d*)\)$")
_PARAMETER_LOCATION = re.compile(r' loc\((?:"(?:[^"\\]|\\.)*"|[^"()]|\([^()]*\))*\)')
_VALUE = re.compile(r"%\d+")


def document(program: Program) -> str:
    style, script = (resources.files(__package__).joinpath(name).read_text("ascii") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    graph = [(text, location and _place(location.file, location.line)) for text, location in graph_lines(program.graph)]
    keys = {place: key for key, place in enumerate(dict.fromkeys(x for _, x in graph if x and x[1]))}
    panes = {
        "Source": _source(keys, {_place(x.location.file, 0)[0]: x.location.file for x in program.graph.walk()}),
        "Graph": (_row(text, keys.get(place)) for text, place in graph),  # type: ignore[arg-type]
        "StableHLO": (_row(text, keys.get(place)) for text, place in _stablehlo(program.stablehlo())),  # type: ignore[arg-type]
    }
    placement = program.backend.placement()
    sections = [
        f'<section id="{title.lower()}"><h2>{title}</h2><div class="pane">{"".join(rows)}</div></section>'
        for title, rows in panes.items()
    ]
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; "
            f"script-src 'sha256-{digest}'\">",
            f"<title>numhlo: {_text(program.name)}</title><style>{style}</style></head><body>",
            f"<header><h1>{_text(program.name)}</h1><p>For {_text(str(program.device))}, in {placement.engine}. ",
            "Click a line to find its counterparts; Escape lets it go.</p></header>",
            f"<main>{''.join(sections)}</main>",
            *_kernel(program, placement),
            f'<section id="passes"><h2>Passes</h2>{"".join(_passes(program))}</section>',
            f"<script>{script}</script></body></html>\n",
        ]
    )


def _kernel(program: Program, placement: Placement) -> list[str]:
    if placement.engine == Placement().engine:
        return []
    remarks = [f"<p>{_text(f'{os.path.basename(x.file)}:{x.line}: {remark}')}</p>" for x, remark in placement.remarks]
    rows = "".join(_row(line, None) for line in program.backend.llvm_ir().splitlines())
    code = f'<details><summary><b>LLVM IR</b></summary><div class="pane">{rows}</div></details>'
    return ['<section id="kernel"><h2>Kernel</h2>', *remarks, code, "</section>"]


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts must not meet the page's."""
    size = "width:100%;height:640px;border:1px solid #8886;resize:vertical"
    return f'<iframe title="numhlo" sandbox="allow-scripts" style="{size}" srcdoc="{html.escape(page)}"></iframe>'


def _text(text: str) -> str:
    """As ASCII, so that the page is right in whatever encoding it is saved."""
    return html.escape(text.encode(errors="replace").decode()).encode("ascii", "xmlcharrefreplace").decode()


def _place(file: str, line: int) -> Place:
    return file.encode(errors="replace").decode(), line  # as the module has it


def _row(text: str, key: int | None, number: int | None = None) -> str:
    attributes = "" if key is None else f' data-key="{key}"' + ' tabindex="0"' * (number is not None)
    attributes += "" if number is None else f' data-number="{number}"'
    return f"<div{attributes}>{_text(text) or ' '}</div>"


def _source(keys: Mapping[Place, int], real_names: Mapping[str, str]) -> Iterator[str]:
    for file in dict.fromkeys(file for file, _ in keys):
        lines = linecache.getlines(real_names[file])
        near = {line + step for name, line in keys if name == file for step in range(-_CONTEXT, _CONTEXT + 1)}
        yield f'<h3 title="{_text(file)}">{_text(os.path.basename(file))}</h3>'
        for number in sorted(near & set(range(1, len(lines) + 1))):
            yield _row(lines[number - 1].rstrip(), keys.get((file, number)), number)
            yield "<hr>" * (number + 1 not in near and number < max(near))


def _stablehlo(text: str) -> list[tuple[str, Place | None]]:
    """The module's lines, each with its location taken out of the text."""
    lines = text.rstrip().split("\n")
    aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))

    def resolved(alias: str) -> Place | None:
        if found := _FILE_AND_LINE.search(aliases[alias]):
            return _unescaped(found[1]), int(found[2])
        return next((resolved(inner) for inner in _ALIAS.findall(aliases[alias]) if inner in aliases), None)

    rows: list[tuple[str, Place | None]] = []
    opened: dict[int, int] = {}  # by indentation: the row that began an operation whose location comes at its end
    for line in (line for line in lines if not line.startswith("#loc")):
        found, indentation = _TRAILING_LOCATION.search(line), len(line) - len(line.lstrip())
        place = resolved(found[1]) if found else None
        if not found and line.lstrip().startswith(("%", '"', "stablehlo.")):
            opened[indentation] = len(rows)
        elif found and (start := opened.pop(indentation, None)) is not None:
            rows[start] = rows[start][0], place
        rows.append((_PARAMETER_LOCATION.sub("", line), place))
    return rows


def _unescaped(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else match[2]

    return re.sub(rb"\\(?:([0-9A-F]{2})|(.))", byte, text.encode()).decode(errors="replace")


def _passes(program: Program) -> list[str]:
    graphs, entries = [partitioning.check_constraints(program.staging.graph, program.device.mesh)], []

    def observe(name: str, fired: Mapping[str, int], graph: Region) -> None:
        entries.append(_effect(name, fired, graphs[-1], graph))
        graphs.append(graph)

    passes.simplify(graphs[0], observe)
    observe("packing of arguments", {}, program.backend.crossing.graph)
    program.backend.tuned_graph(observe)
    return entries


def _effect(name: str, fired: Mapping[str, int], before: Region, after: Region) -> str:
    old, new = (
        collections.Counter(node.op.name for node in graph.walk() if node.op is not p.constant)
        for graph in (before, after)
    )
    changes = [f"{new[op] - old[op]:+} {op}" for op in sorted(old | new) if new[op] != old[op]]
    rules = [f"{rule} ({count})" for rule, count in fired.items()]
    difference = list(_difference(before, after))
    summary = f"<b>{_text(name)}</b> <span>{old.total()} &rarr; {new.total()} operations</span> "
    if not difference:
        return f'<p class="idle">{summary}no change</p>'
    notes = _text("; ".join(filter(None, map(", ".join, (rules, changes)))))
    return f'<details><summary>{summary}{notes}</summary><div class="pane">{"".join(difference)}</div></details>'


def _difference(before: Region, after: Region) -> Iterator[str]:
    """Values are numbered afresh in each graph, so lines are matched without those numbers."""
    old, new = ([text for text, _ in graph_lines(graph)] for graph in (before, after))
    old_forms, new_forms = ([_VALUE.sub("%", text) for text in side] for side in (old, new))

    def rows(kind: str, texts: Iterable[str]) -> list[str]:
        return [f'<div class="{kind}">{_text(text)}</div>' for text in texts]

    found: list[str] = []
    if len(old) > _ALIGNED_LINES:
        olds, news = collections.Counter(old_forms), collections.Counter(new_forms)
        found = rows("old", (olds - news).elements()) + rows("new", (news - olds).elements())
    else:
        for group in difflib.SequenceMatcher(None, old_forms, new_forms).get_grouped_opcodes(1):
            found += ["<hr>"] * bool(found)
            for tag, a, b, c, d in group:
                found += rows("same", new[c:d]) if tag == "equal" else rows("old", old[a:b]) + rows("new", new[c:d])
    yield from found[:_DIFF_LINES]
    yield from rows("same", [f"and {len(found) - _DIFF_LINES} more lines"] * (len(found) > _DIFF_LINES))
