"""`donate=`: which buffers a call gives up, and whether it may."""

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numhlo import trees
from numhlo.arrays.array import Array, Storage
from numhlo.errors import DonatedArrayError, is_own_file, listed
from numhlo.program.tracing import StorageInput, positional_names
from numhlo.staging.context import Staging
from numhlo.tracer.guards import IS
from numhlo.tracer.terms import applied


class Donation:
    """What `donate=` means for the calls of one function. Arguments go by the labels that a trace gives them."""

    def __init__(self, function: Any, name: str, donate: Sequence[int | str]) -> None:
        self.name, self._function = name, function
        parameters = inspect.signature(function).parameters
        self._positional = positional_names(parameters.values())
        starred = {each.kind: each.name for each in parameters.values()}
        rest, keywords = starred.get(inspect.Parameter.VAR_POSITIONAL), starred.get(inspect.Parameter.VAR_KEYWORD)
        for each in donate:
            if isinstance(each, str):
                known = keywords or each in parameters
            else:
                known = each >= 0 and (rest or each < len(self._positional))
            if not known:
                raise ValueError(f"donate names {each!r}, which is not a parameter of `{name}`")
        self.labels = [each if isinstance(each, str) else self._label(each) for each in donate]
        self._named = parameters.keys() - {rest, keywords}
        self._takes_rest, self._takes_keywords = rest in donate, keywords in donate

    def _label(self, position: int) -> str:
        return self._positional[position] if position < len(self._positional) else f"args[{position}]"

    def _arguments(self, args: Sequence[object], kwargs: dict[str, object]) -> Iterator[tuple[str, object, bool]]:
        """Each argument's label and value, and whether it is donated."""
        for position, value in enumerate(args):
            label = self._label(position)
            yield label, value, label in self.labels or (self._takes_rest and label not in self._named)
        for label, value in kwargs.items():
            yield label, value, label in self.labels or (self._takes_keywords and label not in self._named)

    def mark(self, staging: Staging, args: Sequence[object], kwargs: dict[str, object]) -> None:
        """Note which inputs of a trace are donated. A label cannot tell, as a global may have a parameter's name."""
        claimed, outside = self._claim(args, kwargs), staging.outside
        roots = [label for label, _, is_donated in self._arguments(args, kwargs) if is_donated]
        inside = tuple(root + step for root in roots for step in ".[")
        for origin in (cell.origin for cell in outside.cells):
            if isinstance(origin, StorageInput) and origin.example in claimed:
                for label in (label for array in origin.arrays for label in outside.paths[id(array)]):
                    if label not in roots and not label.startswith(inside):
                        raise shared_buffer(claimed[origin.example], label)
                origin.is_donated = True
                staging.guards.require(applied(hasattr, origin.term, "donation"), IS, True)

    def around(self, launch: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, object]) -> Any:
        """`launch(args, kwargs)`. What the call takes is then given up, but for what its result still holds."""
        claimed = self._claim(args, kwargs)
        for storage, path in claimed.items():
            storage.donation = path
        spared = set()
        try:
            result = launch(args, kwargs)
            spared = _storages_in(result)
            return result
        except BaseException as error:
            spared = {storage for storage in claimed if hasattr(storage, "buffer") and not storage.buffer.is_deleted()}
            if lost := [path for storage, path in claimed.items() if storage not in spared]:  # on an interrupt
                error.add_note(f"`{self.name}` had already taken {listed(lost, 3)}, and its result is lost.")
            raise
        finally:
            self._settle(claimed, spared)

    def in_python(self, twin: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        """A call that falls back. Python keeps the very handles that it was given, so those it stores are spared."""
        claimed = self._claim(args, kwargs)
        result = twin(*args, **kwargs)
        others = [value for _, value, is_donated in self._arguments(args, kwargs) if not is_donated]
        self._settle(claimed, _storages_in((result, others, _surroundings(self._function))))
        return result

    def _claim(self, args: Sequence[object], kwargs: dict[str, object]) -> dict[Storage, str]:
        """The storages to give up, with their paths. Raises if one is already gone, or is passed twice."""
        first: dict[Storage, tuple[str, bool]] = {}
        for root, tree, is_donated in self._arguments(args, kwargs):
            for path, leaf in trees.leaves(tree, root):
                if isinstance(leaf, Array):
                    other, other_is_donated = first.setdefault(leaf.storage, (path, is_donated))
                    if other != path and (is_donated or other_is_donated):
                        raise shared_buffer(path, other) if is_donated else shared_buffer(other, path)
        claimed = {storage: path for storage, (path, is_donated) in first.items() if is_donated}
        for storage, path in claimed.items():
            storage.live_buffer(f"`{path}`")
        return claimed

    def _settle(self, claimed: dict[Storage, str], spared: set[Storage]) -> None:
        caller = sys._getframe(1)
        while caller.f_back and is_own_file(caller.f_code.co_filename):
            caller = caller.f_back
        call = f"`{self.name}`, called at {caller.f_code.co_filename}:{caller.f_lineno}"
        for storage, path in claimed.items():
            if not hasattr(storage, "buffer"):
                continue  # a call inside this one has taken it
            if storage in spared:
                with contextlib.suppress(AttributeError):  # it has no claim if Python ran the call
                    del storage.donation
            else:
                storage.give_up(f"as `{path}` to {call}")


def _storages_in(tree: object) -> set[Storage]:
    return {leaf.storage for leaf in trees.leaves_of_type(tree, Array)}


def _surroundings(function: object) -> object:
    """What a callable holds, and the closure variables and globals that it names."""
    if isinstance(function, types.MethodType):
        return function.__self__, _surroundings(function.__func__)
    if not isinstance(function, types.FunctionType):
        return function
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return cells, [function.__globals__.get(name) for name in function.__code__.co_names]


def require_unclaimed(storage: Storage, label: str) -> None:
    """Raise if the call in progress donates this storage, which it also reaches as `label`."""
    if hasattr(storage, "donation"):
        raise shared_buffer(storage.donation, label)


def shared_buffer(given: str, kept: str) -> DonatedArrayError:
    return DonatedArrayError(
        f"`{given}` cannot be donated, because `{kept}` shares its buffer.\nPass a copy, or do not donate it."
    )
