"""Finds the syntax tree of a function, and proves that it is the code that Python would run."""

import ast
import dis
import functools
import inspect
import linecache
import os
import sys
import sysconfig
import textwrap
import weakref
from collections.abc import Iterator
from types import CodeType

from numhlo.tracer.quiet import without_warnings
from numhlo.tracer.state import refusal

FunctionNode = ast.FunctionDef | ast.Lambda
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_NATIVE_PACKAGES = {"numpy", "scipy", "jax", "jaxlib", "ml_dtypes", "torch", "pandas", "numba", "tqdm"}
# These depend on what else the file imports, or on how it was compiled.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "PRECALL", "RESUME", "COPY_FREE_VARS", "KW_NAMES"}
_found: weakref.WeakKeyDictionary[CodeType, tuple[str, FunctionNode]] = weakref.WeakKeyDictionary()


def is_library(module: object) -> bool:
    """Whether a module's code is ours to model, and not to interpret."""
    package = module.partition(".")[0] if isinstance(module, str) else "builtins"
    if package in _NATIVE_PACKAGES:
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names and (file is None or file.startswith(_STANDARD_LIBRARY))


def is_own(module: object) -> bool:
    """Whether a module is numhlo's. Like NumPy's inner workings, its code is taken not to change."""
    return isinstance(module, str) and module.startswith("numhlo.")


def declare(code: CodeType, node: FunctionNode) -> None:
    """Give the syntax of code that was compiled from a tree, and has no text."""
    _found[code] = code.co_filename, node


def syntax_of(code: CodeType, module_globals: dict[str, object]) -> FunctionNode:
    if code in _found and _found[code][0] == code.co_filename:
        return _found[code][1]
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise refusal(f"`{code.co_name}` is an `async` function, which cannot be compiled.")
    for attempt in range(2):
        text = "".join(linecache.getlines(code.co_filename, module_globals))
        if node := _found_in(text, code):
            return node
        if not attempt:
            linecache.checkcache(code.co_filename)
    for (_, name), candidates in _functions_in(text, code.co_filename).items():
        for _, node in candidates if name == code.co_name else ():
            if any(_same_code(code, candidate) for candidate in _compiled_alone(node, code.co_name)):
                _found[code] = code.co_filename, node
                return node
    for cell in () if text else _timed_cells(code.co_filename):
        if node := _found_in(cell, code):
            return node
    if not text:
        raise refusal(f"The source of `{code.co_name}` is not available.", "Define it in a file or a notebook cell.")
    raise refusal(f"The source of `{code.co_name}` changed after it was imported.", "Reload its module, or restart.")


def _found_in(text: str, code: CodeType) -> FunctionNode | None:
    for candidate, node in _functions_in(text, code.co_filename).get((code.co_firstlineno, code.co_name), ()):
        if _same_code(code, candidate):
            _found[code] = code.co_filename, node
            return node
    return None


def _timed_cells(filename: str) -> Iterator[str]:
    """What IPython's `%time` may have compiled. Only the history has that text, as an argument of the magic's call."""
    shell = sys.modules["IPython"].get_ipython() if filename.startswith("<timed") and "IPython" in sys.modules else None
    for cell in reversed(shell.history_manager.input_hist_parsed) if shell else ():
        try:
            nodes = ast.walk(ast.parse(cell if "_magic('time'" in cell else ""))
        except SyntaxError:
            continue
        texts = [x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        yield from (shell.transform_cell(x) for text in texts for x in (text, " ".join(text.split())))  # type: ignore[union-attr]


@functools.lru_cache(maxsize=32)
def _functions_in(text: str, filename: str) -> dict[tuple[int, str], list[tuple[CodeType, FunctionNode]]]:
    try:
        with without_warnings():
            tree = ast.parse(text)
            module = compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    _PrivateNames().visit(tree)
    nodes: dict[int, list[FunctionNode]] = {}
    for node in ast.walk(tree):
        if isinstance(node, FunctionNode):
            nodes.setdefault(min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))), []).append(node)
    found: dict[tuple[int, str], list[tuple[CodeType, FunctionNode]]] = {}
    for code in _nested_code(module):
        candidates = [node for node in nodes.get(code.co_firstlineno, ()) if _is_syntax_of(node, code)]
        if candidates:
            innermost = max(candidates, key=lambda node: node.col_offset)
            innermost.code = code  # type: ignore[union-attr]
            found.setdefault((code.co_firstlineno, code.co_name), []).append((code, innermost))
    return found


def _compiled_alone(node: FunctionNode, name: str) -> Iterator[CodeType]:
    """The code that IPython's `%autoreload` makes of one edited function: it unparses and compiles just that."""
    definition = ast.unparse(node)
    for text in (definition, "class __autoreload_class__:\n" + textwrap.indent(definition, "    ")):
        try:
            with without_warnings():
                module = compile(text, "<reloaded>", "exec", dont_inherit=True)
        except SyntaxError:  # it has a `nonlocal`
            continue
        yield from (code for code in _nested_code(module) if code.co_name == name)


def _is_syntax_of(node: FunctionNode, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans = [step.positions for step in dis.get_instructions(code) if step.opname != "RETURN_VALUE"]
    inside = [
        start <= (s.lineno, s.col_offset) and (s.end_lineno, s.end_col_offset) <= end
        for s in spans
        if s and s.end_col_offset
    ]  # type: ignore[operator]
    return code.co_name == "<lambda>" and all(inside)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


def _steps(code: CodeType) -> list[object]:
    steps: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        if step.opname not in _INCIDENTAL:
            argument = _steps(step.argval) if isinstance(step.argval, CodeType) else step.argval
            if step.opcode in dis.hasjrel:
                argument = None
            elif not isinstance(argument, frozenset):  # whose text has no fixed order
                argument = repr(argument)
            start = step.positions if step.opname not in ("CALL", "LOAD_METHOD", "LOAD_ATTR") else None
            steps.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument, start))
    return steps


def _vocabulary(code: CodeType) -> set[str]:
    words = {
        *code.co_names,
        *code.co_varnames,
        *(repr(c) for c in code.co_consts if isinstance(c, (int, float, complex))),
    }
    return words.union(*map(_vocabulary, _nested_code(code)))


def _same_code(running: CodeType, parsed: CodeType) -> bool:
    if running == parsed:
        return True
    words = _vocabulary(running)
    if any(word.startswith("@py") for word in words):  # pytest has rewritten its assertions
        return _vocabulary(parsed) <= words
    return _steps(running) == _steps(parsed)


class _PrivateNames(ast.NodeTransformer):
    """Spells `self.__x` in class `C` as `self._C__x`, as Python's compiler does."""

    prefix = ""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer, self.prefix = self.prefix, node.name.lstrip("_") and "_" + node.name.lstrip("_")
        self.generic_visit(node)
        self.prefix = outer
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        field = {ast.Attribute: "attr", ast.Name: "id", ast.arg: "arg"}.get(type(node))
        if field and (name := getattr(node, field)).startswith("__") and not name.endswith("__"):
            setattr(node, field, self.prefix + name)
        return super().generic_visit(node)
