"""What a function's syntax says about its variables: which are local, and where each may still be read.

A merge skips the variables that are dead, which is most of a loop's temporaries.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from numhlo.staging.source import FunctionNode

Names = frozenset[str]
_DEFERRED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp, ast.ClassDef)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. A nested function appears, but not what it contains."""
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs][::-1]
        elif isinstance(node, ast.GeneratorExp) or not isinstance(node, _DEFERRED):
            pending += list(ast.iter_child_nodes(node))[::-1]


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
            return name
        case ast.alias(name=name, asname=alias):
            return alias or name.partition(".")[0]
        case ast.FunctionDef() | ast.ClassDef() | ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


def assigned_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in own_nodes(nodes) if (name := _bound_name(node))}


def _reads(*nodes: ast.AST | None) -> Names:
    inner = (each for node in nodes if node is not None for each in ast.walk(node))
    return frozenset(each.id for each in inner if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store))


def _assigned(target: ast.AST) -> Names:
    if isinstance(target, (ast.Tuple, ast.List)):
        return frozenset().union(*map(_assigned, target.elts))
    return frozenset([target.id] if isinstance(target, ast.Name) else ())


@dataclass(frozen=True)
class _Exits:
    """What is live where each kind of jump lands."""

    on_break: Names = frozenset()
    on_continue: Names = frozenset()
    on_error: Names = frozenset()


class Scope:
    def __init__(self, function: FunctionNode) -> None:
        body = function.body if isinstance(function.body, list) else [function.body]
        nodes = list(own_nodes(body))
        self.globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        outer = self.globals | {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        arguments = function.args
        listed = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg)
        self.locals = ({a.arg for a in listed if a} | assigned_names(body)) - outer
        deferred = [each for node in nodes if isinstance(node, _DEFERRED) for each in ast.walk(node)]
        self.captured = {node.id for node in deferred if isinstance(node, ast.Name)}
        functions = [
            each
            for node in nodes
            if isinstance(node, _DEFERRED) and not isinstance(node, ast.GeneratorExp)
            for each in ast.walk(node)
        ]
        self.captured_in_functions = {node.id for node in functions if isinstance(node, ast.Name)}
        self.catches = any(isinstance(node, (ast.Try, ast.With)) for node in nodes)
        self.may_call_super = any(isinstance(node, ast.Name) and node.id == "super" for node in ast.walk(function))
        self.is_generator = any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in nodes)
        self.live_after: dict[ast.AST, Names] = {}  # for a jump: where it lands
        self.live_before: dict[ast.AST, Names] = {}
        self.live_at_head: dict[ast.AST, Names] = {}
        if isinstance(function, ast.FunctionDef):
            self._block(function.body, frozenset(), _Exits())

    @staticmethod
    def of(function: FunctionNode) -> "Scope":
        return vars(function).get("scope") or vars(function).setdefault("scope", Scope(function))

    def _block(self, statements: Sequence[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(statements):
            jumps = {ast.Break: exits.on_break, ast.Continue: exits.on_continue, ast.Return: frozenset[str]()}
            live = self.live_after[statement] = jumps.get(type(statement), live) | exits.on_error
            live = self.live_before[statement] = self._statement(statement, live, exits) | exits.on_error
        return live

    def _statement(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        match node:
            case ast.Assign():
                return live.difference(*map(_assigned, node.targets)) | _reads(node)
            case ast.AugAssign():
                return live | _assigned(node.target) | _reads(node)
            case ast.If():
                return _reads(node.test) | self._block(node.body, live, exits) | self._block(node.orelse, live, exits)
            case ast.For() | ast.While():
                return self._loop(node, live, exits)
            case ast.Match():
                cases = [self._block(case.body, live, exits) | _reads(case.pattern, case.guard) for case in node.cases]
                return live.union(_reads(node.subject), *cases)
            case ast.With():
                return self._block(node.body, live, replace(exits, on_error=live)) | _reads(*node.items)
            case ast.Try():
                leaving = live | exits.on_break | exits.on_continue
                final = self._block(node.finalbody, leaving, exits) if node.finalbody else live
                inner = replace(exits, on_error=exits.on_error | final) if node.finalbody else exits
                handlers = [self._block(each.body, final, inner) | _reads(each.type) for each in node.handlers]
                guarded = replace(inner, on_error=inner.on_error.union(*handlers))
                return self._block(node.body, self._block(node.orelse, final, inner), guarded)
        return live | _reads(node)

    def _loop(self, node: ast.For | ast.While, live: Names, exits: _Exits) -> Names:
        counted = isinstance(node, ast.For)
        test = _reads(node.target if isinstance(node, ast.For) else node.test)
        leaving = self._block(node.orelse, live, exits)
        head = leaving | test | self.live_at_head.get(node, frozenset())
        while True:
            inside = self._block(node.body, head, replace(exits, on_break=live, on_continue=head))
            inside = inside - _assigned(node.target) if counted else inside  # type: ignore[union-attr]
            if inside <= head:
                # A `while` is tested at the end of each trip, so what only its test reads is not carried.
                self.live_at_head[node] = head if counted else inside | leaving | exits.on_error
                return head | _reads(getattr(node, "iter", None))
            head |= inside
