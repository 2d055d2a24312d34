"""`donate=`: which buffers a call gives up, and whether it may."""

import inspect
import sys
from collections.abc import Sequence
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

    def claim(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[Storage, str]:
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

    def settle(self, claimed: dict[Storage, str]) -> None:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__", "").startswith("numhlo.api"):
            caller = caller.f_back
        for storage, path in claimed.items():
            storage.give_up(f"as `{path}` to `{self.name}`, called at {caller.f_code.co_filename}:{caller.f_lineno}")


def shared_buffer(given: str, kept: str) -> DonatedArrayError:
    return DonatedArrayError(
        f"`{given}` cannot be donated, because `{kept}` shares its buffer.\nPass a copy, or do not donate it."
    )
