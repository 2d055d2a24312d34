"""What a program needs so that a run can be given up: `Array`s that keep their contents, and a count of such runs."""

from __future__ import annotations

from collections.abc import Collection

from numhlo.ir import Value, ops
from numhlo.ir import primitives as p
from numhlo.ir.dtypes import INT32, INT64

PATIENCE = 3  # runs in a row that end in Python, after which more and more calls go there at once
LONGEST_PAUSE = 512  # calls


def is_among(code: Value, codes: Collection[int]) -> Value:
    found = ops.constant(False)
    for first in sorted(each for each in codes if each - 1 not in codes):
        last = first
        while last + 1 in codes:
            last += 1
        found = found | ((code >= ops.constant(first, INT32)) & (code <= ops.constant(last, INT32)))
    return found


def unless(abandoned: Value, initial: Value, final: Value) -> Value:
    """`final`, or `initial` if the run is abandoned. Writes to parts of an array are cancelled one by one, in place."""
    writes, base = [], final
    while base is not initial and (node := base.made_by(p.update_slice) or base.made_by(p.scatter)):
        writes.append(node)
        base = node.inputs[0]
    if base is not initial:
        return ops.select(abandoned, initial, final)
    for node in reversed(writes):
        _, update, *places = node.inputs
        if node.op is p.scatter:  # it drops what is out of range
            rows = ops.select(abandoned, ops.full(places[0].shape, base.shape[0], INT64), ops.convert(places[0], INT64))
            base = ops.scatter(base, update, [rows, *(ops.convert(x, INT64) for x in places[1:])], **node.params)
        else:
            kept = ops.dynamic_slice(base, places, update.shape)
            base = ops.update_slice(base, ops.select(abandoned, kept, update), places)
    return base


class Setbacks:
    """Spares a program whose runs keep ending in Python. A call looks here only while `streak` is not zero."""

    def __init__(self) -> None:
        self.streak = self.code = self._pause = 0  # the code is that of the latest
        self._has_failed = False  # since the last run began

    def add(self, code: int) -> None:
        self.streak, self.code, self._has_failed = self.streak + 1, code, True
        if self.streak >= PATIENCE:
            self._pause = min(2 ** min(self.streak - PATIENCE + 1, 16), LONGEST_PAUSE)

    def skips(self) -> bool:
        """Whether this call goes to Python without a run."""
        if self._pause > 0:
            self._pause -= 1
            return True
        self.streak, self._has_failed = self.streak * self._has_failed, False
        return False
