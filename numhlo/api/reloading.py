"""Lets IPython's `%autoreload` bring numhlo's wrappers up to date, as it does plain functions."""

from __future__ import annotations

import sys
import types
from typing import Any


class Reloadable:
    """A wrapper of a function, all of whose state is in its attributes."""

    __wrapped__: object

    def rewrap(self, function: object) -> None:
        """The reloaded module has a plain function in its place."""
        raise NotImplementedError


def teach_autoreload() -> None:
    """A module that is being reloaded makes its wrappers before the old ones are updated, so that is soon enough."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if isinstance(rules, list) and _RULE not in rules:
        rules.append(_RULE)


def _applies(old: object, new: object) -> bool:
    kinds = Reloadable, types.FunctionType
    return isinstance(old, kinds) and isinstance(new, kinds) and old is not new


def _update(old: object, new: Any) -> None:
    if type(old) is type(new):
        old.__dict__ = vars(new).copy()
    elif isinstance(old, Reloadable):
        old.rewrap(new)
    elif getattr(new, "has_plain_form", True):  # a decorator has been added
        sys.modules["IPython.extensions.autoreload"].update_generic(old, new.__wrapped__)


_RULE = _applies, _update
