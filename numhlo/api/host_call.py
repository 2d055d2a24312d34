"""`host_call`: any Python function, run from inside a program."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo import trees
from numhlo.api.array import to_device, to_numpy
from numhlo.api.transforming.templates import children, like, map_tree
from numhlo.arrays.array import Array
from numhlo.ir import Type
from numhlo.staging.effects import redo, staleness
from numhlo.staging.effects.callbacks import Run, call_back, checked
from numhlo.staging.values.frames import Function
from numhlo.staging.values.objects import BoundCall, models
from numhlo.tracer import table
from numhlo.tracer.state import refusal
from numhlo.tracer.values import NUMBERS, TracedArray, Tracer, as_array

Path = tuple[Any, ...]  # the positions, keys and names that lead to a leaf


def host_call(fn: Callable[..., Any], result_like: Any, *args: Any) -> Any:
    """Call `fn(*args)` in Python, also from compiled code, on NumPy copies of the arguments.

    `result_like` is a tree of arrays and numbers with the shapes and dtypes of the result, or None for no result.
    Keys and attributes are matched by name. A result that does not match is a `TypeError`.
    """
    name = table.display_name(fn)
    types = {path: Type(np.shape(leaf), np.asarray(leaf).dtype) for path, leaf in _places(result_like)}
    earlier = _earlier_outcome(types, args) if redo.CREDITS else None
    arrays = iter(earlier.results() if earlier else _checked_leaves(name, fn(*to_numpy(args)), types))
    device = next((leaf.device for _, leaf in trees.leaves((result_like, args)) if isinstance(leaf, Array)), None)

    def fill(leaf: object) -> object:
        if leaf is None or type(leaf) in (bool, int, float, complex):
            return None if leaf is None else next(arrays).item()
        made = next(arrays)[()] if isinstance(leaf, np.generic) else next(arrays).copy()
        return to_device(made, device) if device else made

    return _map_each(fill, result_like)


class _Outcome(NamedTuple):
    """What came of a call, for an attempt that comes to it again."""

    arrays: Sequence[np.ndarray] = ()
    exception: BaseException | None = None
    states: Sequence[tuple[int, Any]] = ()  # of the generators that it drew from: an argument's position, or an id

    def results(self) -> Sequence[np.ndarray]:
        if self.exception is not None:
            raise self.exception
        return self.arrays


_NOTHING = _Outcome()
_ENTRY_BYTES = 400  # about what an outcome takes beside its contents


def _earlier_outcome(types: dict[Path, Type], args: Sequence[object]) -> _Outcome | None:
    """If an abandoned run has made this call. The generators are left as that call left them."""
    outcome = redo.take(None)
    if outcome is redo.NEW:
        return None
    if outcome.exception is None and [(x.shape, x.dtype) for x in outcome.arrays] != list(types.values()):
        return None  # rounding has sent this attempt another way
    for key, state in outcome.states:
        redo.set_state(args[key] if key < len(args) else redo.rewound(key), state)
    return outcome


def _call_once(
    types: dict[Path, Type], journal: redo.Journal, perform: Callable[[], Any], args: Sequence[object]
) -> _Outcome:
    outcome = _earlier_outcome(types, args)
    if outcome is None:
        watched = {id(each): each for each in journal.generators}
        watched |= {position: each for position, each in enumerate(args) if redo.is_generator(each)}
        before = {key: pickle.dumps(redo.state_of(each)) for key, each in watched.items()}
        try:
            outcome = _Outcome([array.copy() for array in perform()])
        except BaseException as exception:
            outcome = _Outcome(exception=exception)
        after = {key: redo.state_of(each) for key, each in watched.items()}
        outcome = outcome._replace(
            states=[(k, state) for k, state in after.items() if pickle.dumps(state) != before[k]]
        )
    size = _ENTRY_BYTES * (1 + 16 * len(outcome.states)) + sum(array.nbytes for array in outcome.arrays)
    journal.note(None, None, outcome if any(outcome) else _NOTHING, size=size)
    return outcome


def _places(tree: Any, branches_of: Any = trees.children_of, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf but None. What is shared counts wherever it stands."""
    if (branches := branches_of(tree)) is not None:
        for key, branch in branches.items():
            yield from _places(branch, branches_of, (*path, key))
    elif tree is not None:
        yield path, tree


def _map_each(function: Callable[[object], object], tree: object) -> object:
    """Each place gets its own result, even where one model stands for several."""
    if (branches := trees.children_of(tree)) is None:
        return function(tree)
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [_map_each(function, item) for item in tree])
    made = copy.copy(tree)
    for key, branch in branches.items():
        trees.store(made, key, _map_each(function, branch))
    return made


def _checked_leaves(name: str, result: object, types: dict[Path, Type]) -> list[np.ndarray]:
    """The result's leaves in the order of `types`: by their paths if those agree, and otherwise as they come."""
    found = dict(_places(result)) if types else {}
    if len(found) != len(types):
        raise TypeError(f"`{name}` returned {len(found)} values, but {len(types)} were expected")
    paths = types if found.keys() == types.keys() else found
    return [checked(name, found[path], type) for path, type in zip(paths, types.values(), strict=True)]


class _EveryPlace(dict[int, Any]):
    """A memo for `map_tree` that remembers nothing."""

    def __contains__(self, key: object) -> bool:
        return False


@models(host_call)
def _traced_host_call(fn: object, result_like: object, *args: object) -> object:
    called = fn.parts[0] if isinstance(fn, BoundCall) else fn
    name = called.title if isinstance(called, Function) else table.display_name(getattr(called, "example", called))

    def describe(leaf: object) -> object:
        if leaf is not None and not isinstance(leaf, (Tracer, *NUMBERS)):
            raise refusal("The `result_like` of `host_call` may hold only arrays, numbers and None.")
        return leaf.unpadded() if isinstance(leaf, TracedArray) else leaf

    def finish(result: object, run: Run) -> list[np.ndarray]:
        return _checked_leaves(name, result, types)

    def once(journal: redo.Journal, perform: Callable[[], object], args: Sequence[object], kwargs: object) -> Any:
        outcome = _call_once(types, journal, perform, args) if journal.is_kept else _earlier_outcome(types, args)
        return outcome.results() if outcome else perform()

    described = map_tree(describe, result_like, _EveryPlace())
    types = {path: Type(as_array(leaf).bounds, as_array(leaf).dtype) for path, leaf in _places(described, children)}
    changed = staleness.watch(name, fn)
    values = iter(
        call_back(name, fn, args, {}, list(types.values()), finish, copy_objects=True, once=once, shared=changed)
    )
    return map_tree(lambda leaf: None if leaf is None else like(leaf, next(values)), described, _EveryPlace())
