"""A native copy of a function that cannot compile as a whole, rewritten to offer its loops and calls to the compiler.

A call `f(x)` becomes `sites[k](f)(x)`. A loop becomes a function of its own, which only the interpreter ever runs, and

    done = sites[k].offer(function, variables)
    if done is None: <the loop, as it was>
    else: <take the variables, or the value to return, from done>
"""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
import types
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from numhlo.staging import source
from numhlo.staging.scopes import Scope, assigned_names, own_nodes
from numhlo.staging.values.objects import UNBOUND

SITES, OUTLINED, DONE, ABSENT = "_numhlo_sites", "_numhlo_loops", "_numhlo_done", "_numhlo_unbound"
_INTROSPECTION = {"locals", "vars", "eval", "exec", "dir"}


def _parse(text: str, like: ast.AST) -> list[ast.stmt]:
    body = ast.parse(text).body
    for node in (each for statement in body for each in ast.walk(statement)):
        ast.copy_location(node, like)
    return body


def _clone(node: object) -> Any:
    """A copy of the syntax, without what analyses have attached to it."""
    if isinstance(node, list):
        return [_clone(each) for each in node]
    if not isinstance(node, ast.AST):
        return node
    made = ast.copy_location(type(node)(**{name: _clone(value) for name, value in ast.iter_fields(node)}), node)
    if hasattr(node, "code"):
        made.code = node.code  # type: ignore[attr-defined]
    return made


def _compile(function: ast.FunctionDef, original: types.CodeType, free: Sequence[str]) -> types.CodeType:
    """The code of `function`, in which the names in `free` are closure variables."""
    (factory,) = _parse(f"def factory({', '.join(free)}): pass", function)
    factory.body = [function]  # type: ignore[attr-defined]
    if function.name not in free:  # its own name must not become a variable of the factory
        factory.body[:0] = _parse(f"global {function.name}", function)  # type: ignore[attr-defined]
    tree = ast.fix_missing_locations(ast.Module([factory], []))
    lazy_annotations = original.co_flags & __future__.annotations.compiler_flag
    module = compile(tree, original.co_filename, "exec", lazy_annotations, dont_inherit=True)
    (outer,) = (each for each in module.co_consts if isinstance(each, types.CodeType))
    code = next(each for each in outer.co_consts if isinstance(each, types.CodeType))
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def _definition(name: str, arguments: ast.arguments, body: list[ast.stmt], like: ast.AST) -> ast.FunctionDef:
    (made,) = _parse(f"def {name}(): pass", like)
    assert isinstance(made, ast.FunctionDef)
    made.args, made.body = arguments, body
    return made


@dataclass
class Spot:
    """A loop or a call of the original function."""

    node: ast.For | ast.While | ast.Call
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    code: types.CodeType | None = None  # for a loop, that of its own function


class Outline:
    """The places of one function that the compiler may be offered."""

    def __init__(self, function: types.FunctionType) -> None:
        self.code = function.__code__
        self.syntax = source.syntax_of(self.code, function.__globals__)
        self.scope = Scope.of(self.syntax)
        body = self.syntax.body
        self.body = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
        self.places: list[Spot] = []
        nodes = list(own_nodes(self.body))
        if self.scope.is_generator or not _INTROSPECTION.isdisjoint(self.code.co_names):
            return
        # Variables that a handler or a nested function may see in mid-loop must stay where they are.
        caught = {each for node in nodes if isinstance(node, (ast.Try, ast.With)) for each in ast.walk(node)}
        shares = any(isinstance(each, ast.Nonlocal) for node in self.body for each in ast.walk(node))
        for node in nodes:
            if isinstance(node, ast.Call) and self._may_compile(node, function.__globals__):
                self.places.append(Spot(node))
            elif isinstance(node, (ast.For, ast.While)) and not shares:
                self._outline(node, is_caught=node in caught)

    def _may_compile(self, call: ast.Call, namespace: dict[str, object]) -> bool:
        """False for a call that is plainly a library's. SciPy counts, for the functions that are passed to it."""
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self.scope.locals or root.id in self.code.co_freevars:
            return True
        value = namespace.get(root.id, getattr(builtins, root.id, None))
        module = (
            value.__name__
            if isinstance(value, types.ModuleType)
            else getattr(value, "__module__", type(value).__module__)
        )
        return (
            value is None
            or str(module).startswith("scipy")
            or not (callable(value) or isinstance(value, types.ModuleType))
            or not source.is_library(module)
        )

    def _outline(self, loop: ast.For | ast.While, is_caught: bool) -> None:
        scope = self.scope
        assigned = assigned_names([loop]) & scope.locals
        outputs = sorted(assigned & (scope.live_after[loop] | scope.captured))
        used = {each.id for each in ast.walk(loop) if isinstance(each, ast.Name)}
        escapes = any(isinstance(each, (ast.Break, ast.Continue)) for each in own_nodes(loop.orelse))
        if assigned & scope.captured_in_functions or (is_caught and outputs) or escapes or "super" in used:
            return
        inputs = sorted((used | assigned) & scope.locals & (scope.live_before[loop] | scope.captured))
        statement = _Returns().visit(_clone(loop))
        (ending,) = _parse(f"return False, ({''.join(name + ', ' for name in outputs)})", loop)
        for name in ast.walk(ending):
            name.may_be_unbound = True  # type: ignore[attr-defined]
        declarations = _parse(f"global {', '.join(sorted(scope.globals))}", loop) if scope.globals else []
        unbinding = [each for name in inputs for each in _parse(f"if {name} is {ABSENT}: del {name}", loop)]
        arguments = ast.parse(f"lambda {', '.join(inputs)}: 0", mode="eval").body.args  # type: ignore[attr-defined]
        function = _definition("_numhlo_loop", arguments, [*declarations, *unbinding, statement, ending], loop)
        code = _compile(function, self.code, [*self.code.co_freevars, ABSENT])
        source.declare(code, function)
        self.places.append(Spot(loop, inputs, outputs, code))

    def twin(self, offered: Collection[int]) -> types.CodeType:
        """The function's code with the places at these positions rewritten."""
        originals = [node for statement in self.body for node in ast.walk(statement)]
        body = _clone(self.body)
        copies = dict(zip(originals, (node for statement in body for node in ast.walk(statement)), strict=True))
        rewriter = _Offers({copies[self.places[index].node]: (index, self.places[index]) for index in offered})
        arguments = copy.copy(self.syntax.args)
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        function = rewriter.generic_visit(
            _definition("_numhlo_twin", _without_annotations(arguments), body, self.syntax)
        )
        return _compile(function, self.code, [*self.code.co_freevars, SITES, OUTLINED, ABSENT])  # type: ignore[arg-type]


def _without_annotations(arguments: ast.arguments) -> ast.arguments:
    arguments = _clone(arguments)
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    return arguments


class _Returns(ast.NodeTransformer):
    """In an outlined loop, `return x` says that the whole function returns."""

    def visit_Return(self, node: ast.Return) -> ast.Return:
        node.value = ast.copy_location(
            ast.Tuple([ast.Constant(True), node.value or ast.Constant(None)], ast.Load()), node
        )
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        return node


class _Offers(ast.NodeTransformer):
    def __init__(self, places: dict[ast.AST, tuple[int, Spot]]) -> None:
        self.places = places

    def visit(self, node: ast.AST) -> object:
        self.generic_visit(node)
        if node not in self.places:
            return node
        index, place = self.places[node]
        if isinstance(node, ast.Call):
            wrapper = _parse(f"{SITES}[{index}](0)", node.func)[0].value  # type: ignore[attr-defined]
            wrapper.args, node.func = [node.func], wrapper
            return node
        lines = [f"{DONE} = []"]
        for name in place.inputs:
            lines += [f"try: {DONE}.append({name})", f"except NameError: {DONE}.append({ABSENT})"]
        lines += [
            f"{DONE} = {SITES}[{index}].offer({OUTLINED}, {DONE})",
            f"if {DONE} is None:",
            f"    {SITES}[{index}].ran_plainly()",
        ]
        lines += [f"elif {DONE}[0]:", f"    return {DONE}[1]", "else:", "    pass"]
        for position, name in enumerate(place.outputs):
            lines += [f"    {name} = {DONE}[1][{position}]", f"    if {name} is {ABSENT}: del {name}"]
        statements = _parse("\n".join(lines), node)
        statements[-1].body.insert(0, node)  # type: ignore[attr-defined]
        return statements


def instantiate(code: types.CodeType, original: types.FunctionType, **extra: object) -> types.FunctionType:
    """A function of `code` that shares the globals, closure and defaults of `original`."""
    cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
    extra[ABSENT] = UNBOUND
    closure = tuple(cells[name] if name in cells else types.CellType(extra[name]) for name in code.co_freevars)
    return types.FunctionType(code, original.__globals__, None, None, closure)
