"""Views in another dtype. A buffer has one dtype, so such a view is a copy, made again when it is out of date."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numhlo.arrays.array import Array, Storage


class Reinterpreted(Storage):
    """Holds `function` of what `original` holds now. Every write gives that array's storage another buffer."""

    __slots__ = ("_copy", "_device", "_function", "_original", "_seen")

    def __init__(self, copy: Array, original: Array, function: Callable[[Any], Any]) -> None:
        self._copy, self._device, self._function, self.private = copy.storage, copy.device, function, None
        self._original = Array(original.storage, original.form, original.starts)
        self._seen = original.storage.live_buffer()

    @property  # type: ignore[override]
    def buffer(self) -> Any:
        source = self._original.storage
        if hasattr(self._copy, "buffer") and getattr(source, "buffer", None) is not self._seen:
            if hasattr(source, "buffer"):
                seen = source.live_buffer()
                self._copy = Storage(self._device.put(np.asarray(self._function(self._original.on_host()))))
                self._seen = seen
            else:
                self.give_up(source.donation)
        return self._copy.buffer

    @buffer.setter
    def buffer(self, buffer: object) -> None:
        self._copy = Storage(buffer)

    @buffer.deleter
    def buffer(self) -> None:
        del self._copy.buffer
