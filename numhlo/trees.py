"""Trees of real Python values: any nesting of tuples, lists, dicts, named tuples, dataclasses and ordinary objects."""

import copy
import enum
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_PLAIN_LEAVES = {type(None), bool, int, float, str}
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # a class that is written in C has the first, or lacks the second
_OPAQUE_PACKAGES = {"numpy", "scipy", "jax", "jaxlib", "torch", *sys.stdlib_module_names}


def is_compilers(module: str) -> bool:
    """Whether a module is numhlo's, and its package does not declare that it `IS_PLAIN_NUMPY` like a user's code."""
    package = sys.modules.get(".".join(module.split(".")[:2]))
    return module.startswith(f"{__package__}.") and not getattr(package, "IS_PLAIN_NUMPY", False)


def is_ordinary_class(cls: type) -> bool:
    """Whether all of an instance's state is in its attributes, so that it is a branch of a tree and not a leaf."""
    if cls is types.SimpleNamespace:
        return True
    is_foreign = cls.__module__.partition(".")[0] in _OPAQUE_PACKAGES
    opaque = is_foreign or is_compilers(cls.__module__) or issubclass(cls, (enum.Enum, type))
    return not opaque and all(
        base.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE for base in cls.__mro__[:-1]
    )


def attributes(instance: Any) -> dict[str, Any]:
    members = [
        name
        for cls in type(instance).__mro__
        for name, x in vars(cls).items()
        if isinstance(x, types.MemberDescriptorType)
    ]
    stored = {name: getattr(instance, name) for name in members if name != "__dict__" and hasattr(instance, name)}
    return stored | getattr(instance, "__dict__", {})


def children_of(tree: Any) -> dict[Any, Any] | None:
    """The branches of a tree by position, key or name; None for a leaf."""
    if isinstance(tree, (tuple, list)):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    return attributes(tree) if is_ordinary_class(type(tree)) else None


def leaves(tree: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Each leaf with its path. A branch that is reached twice is visited once."""
    seen = set() if seen is None else seen
    children = children_of(tree)
    if children is None:
        yield path, tree
    elif id(tree) not in seen:
        seen.add(id(tree))
        for key, child in children.items():
            step = f"[{key!r}]" if isinstance(tree, (tuple, list, dict)) else f".{key}"
            yield from leaves(child, path + step, seen)


def leaves_of_type(tree: Any, cls: type[T]) -> list[T]:
    """Several times quicker than `leaves`, as it spells no path."""
    found, seen, pending = [], set(), [tree]
    for node in pending:
        if isinstance(node, cls):
            found.append(node)
        elif type(node) not in _PLAIN_LEAVES and id(node) not in seen:
            seen.add(id(node))
            pending.extend(node if isinstance(node, (tuple, list)) else (children_of(node) or {}).values())
    return found


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of `tree` with each leaf replaced. What was shared or cyclic still is."""
    done: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if id(node) in done:
            return done[id(node)]
        children = children_of(node)
        if children is None:
            return done.setdefault(id(node), function(node))
        if isinstance(node, tuple):  # some, such as `time.struct_time`, cannot be made anew
            items = [visit(item) for item in node]
            is_same = all(map(operator.is_, items, node))
            return done.setdefault(id(node), node if is_same else tuple.__new__(type(node), items))
        is_copied = isinstance(node, (list, dict)) or type(node) is types.SimpleNamespace
        made = done[id(node)] = copy.copy(node) if is_copied else object.__new__(type(node))
        for key, child in children.items():
            store(made, key, visit(child))
        return made

    try:
        return visit(tree)
    finally:
        done.clear()  # `visit` is in a cycle, which would keep every array alive until the collector runs


def replace_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """As `map_leaves`, but in place. Only a tuple is made anew, if one of its items changes."""
    done: dict[int, tuple[Any, Any]] = {}  # it holds each old node, so that no id is reused

    def visit(node: Any) -> Any:
        if id(node) in done:
            return done[id(node)][1]
        children = children_of(node)
        done[id(node)] = node, function(node) if children is None else node
        changed = {key: new for key, child in list((children or {}).items()) if (new := visit(child)) is not child}
        if isinstance(node, tuple) and changed:
            done[id(node)] = node, tuple.__new__(type(node), [changed.get(i, item) for i, item in enumerate(node)])
        else:
            for key, new in changed.items():
                store(node, key, new)
        return done[id(node)][1]

    try:
        return visit(tree)
    finally:
        done.clear()  # `visit` is in a cycle, which would keep every array alive until the collector runs


def store(branch: Any, key: Any, value: Any) -> None:
    """Set an item or an attribute, also of a frozen dataclass."""
    if isinstance(branch, (list, dict)):
        branch[key] = value
    elif type(branch) is types.SimpleNamespace:
        setattr(branch, key, value)
    else:
        object.__setattr__(branch, key, value)


def walk(
    tree: Any, children: Callable[[Any], dict[Any, Any] | None] = children_of
) -> Iterator[tuple[str, Any, tuple[tuple[Any, Any], ...]]]:
    """Each branch and leaf: a unique name such as `layers.0.weight`, itself, and the (branch, key) steps to it.

    A branch that is reached twice is visited once.
    """
    seen: dict[int, Any] = {}
    names: set[str] = set()
    pending: list[tuple[str, Any, tuple[tuple[Any, Any], ...]]] = [("", tree, ())]
    while pending:
        name, node, steps = pending.pop()
        if id(node) in seen:
            continue
        while name in names:  # as with the keys 1 and "1"
            name += "'"
        names.add(name)
        yield name, node, steps
        if branches := children(node):
            seen[id(node)] = node
            prefix = f"{name}." if steps else ""
            pending += [(f"{prefix}{key}", x, (*steps, (node, key))) for key, x in reversed(branches.items())]
