"""`donate=`: which buffers a call gives up, and whether it may."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numhlo import trees
from numhlo.api.array import Array, Storage
from numhlo.errors import DonatedArrayError


class Donation:
    def __init__(self, function: Any, name: str, donate: Sequence[int | str]) -> None:
        self.name = name
        parameters = inspect.signature(function).parameters.values()
        self._positional = [
            each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        kinds = {each.kind for each in parameters}
        for each in donate:
            if isinstance(each, str):
                known = inspect.Parameter.VAR_KEYWORD in kinds or each in {parameter.name for parameter in parameters}
            else:
                known = each >= 0 and (inspect.Parameter.VAR_POSITIONAL in kinds or each < len(self._positional))
            if not known:
                raise ValueError(f"donate names {each!r}, which is not a parameter of `{name}`")
        self.labels = [each if isinstance(each, str) else self._label(each) for each in donate]

    def _label(self, position: int) -> str:
        return self._positional[position] if position < len(self._positional) else f"args[{position}]"

    def around(self, launch: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`launch(args, kwargs)`. What the call takes is then given up, but for what its result still holds."""
        claimed = self._claim(args, kwargs)
        for storage, path in claimed.items():
            storage.donation = path
        spared = set()
        try:
            result = launch(args, kwargs)
            spared = {leaf._storage for _, leaf in trees.leaves(result) if isinstance(leaf, Array)}
            return result
        except BaseException as error:
            spared = {storage for storage in claimed if hasattr(storage, "buffer") and not storage.buffer.is_deleted()}
            if lost := [f"`{path}`" for storage, path in claimed.items() if storage not in spared]:  # on an interrupt
                error.add_note(f"`{self.name}` had already taken {_listed(lost)}, and its result is lost.")
            raise
        finally:
            self._settle(claimed, spared)

    def _claim(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[Storage, str]:
        """The storages to give up, with their paths. Raises if one is already gone, or is passed twice."""
        first: dict[Storage, tuple[str, str]] = {}
        for root, tree in (*((self._label(i), value) for i, value in enumerate(args)), *kwargs.items()):
            for path, leaf in trees.leaves(tree, root):
                if isinstance(leaf, Array):
                    other_root, other = first.setdefault(leaf._storage, (root, path))
                    if other != path and (root in self.labels or other_root in self.labels):
                        given, kept = (path, other) if root in self.labels else (other, path)
                        raise shared_buffer(given, kept)
        claimed = {storage: path for storage, (root, path) in first.items() if root in self.labels}
        for storage, path in claimed.items():
            storage.live_buffer(f"`{path}`")
        return claimed

    def _settle(self, claimed: dict[Storage, str], spared: set[Storage]) -> None:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__", "").startswith("numhlo.api"):
            caller = caller.f_back
        call = f"`{self.name}`, called at {caller.f_code.co_filename}:{caller.f_lineno}"
        for storage, path in claimed.items():
            if not hasattr(storage, "buffer"):
                continue  # a call inside this one has taken it
            if storage in spared:
                with contextlib.suppress(AttributeError):  # or has spared it
                    del storage.donation
            else:
                storage.give_up(f"as `{path}` to {call}")


def _listed(paths: Sequence[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


def require_unclaimed(storage: Storage, label: str) -> None:
    """Raise if the call in progress donates this storage, which it also reaches as `label`."""
    if hasattr(storage, "donation"):
        raise shared_buffer(storage.donation, label)


def shared_buffer(given: str, kept: str) -> DonatedArrayError:
    return DonatedArrayError(
        f"`{given}` cannot be donated, because `{kept}` shares its buffer.\nPass a copy, or do not donate it."
    )
