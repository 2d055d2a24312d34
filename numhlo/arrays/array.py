"""`Array`: a mutable handle on a buffer on a device."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numhlo.arrays import dlpack, resharding, sharing
from numhlo.arrays.views import view_of
from numhlo.errors import DonatedArrayError
from numhlo.ir import Type, dtypes
from numhlo.ir.graph import Shape
from numhlo.runtime import forks, memory
from numhlo.runtime.devices import Device, resolve_device
from numhlo.runtime.meshes import Sharding
from numhlo.tracer import strides as layouts
from numhlo.tracer.operators import NumpyOperators
from numhlo.tracer.windows import Path


class Storage:
    """The buffer behind an array and its views. A write rebinds it.

    It has a `donation` from when a call claims it, and no `buffer` once that call has taken it. While
    the buffer is the `private` one, nothing else has seen it, and a launcher may write to its `contents` directly.
    It has `is_locked` once `setflags` has made one of its arrays read-only; that is true while the whole one is so.
    """

    __slots__ = ("buffer", "contents", "donation", "is_locked", "private")
    is_locked: bool

    def __init__(self, buffer: Any) -> None:
        self.buffer, self.private = buffer, None

    def is_private(self) -> bool:
        return self.private is getattr(self, "buffer", False)

    def make_private(self, key: memory.Key) -> memoryview:
        buffer, self.contents = memory.writable_copy(self.buffer, key)
        self.buffer = self.private = buffer
        return self.contents

    def give_up(self, donation: str) -> None:
        self.donation = donation
        del self.buffer

    def live_buffer(self, what: str = "This array") -> object:
        """The buffer, for the caller to keep."""
        self.private = None
        try:
            return self.buffer
        except AttributeError:
            pass
        raise DonatedArrayError(f"{what} was donated {self.donation}.\nUse that call's result, or do not donate it.")

    def read(self) -> np.ndarray:
        """The contents, read-only. While they live, XLA copies the buffer before it writes."""
        return sharing.reading(self, _reader())


class RecycledStorage(Storage):
    """A large result, whose buffer serves a later one. XLA spares it while a snapshot or another library has it."""

    __slots__ = ("key",)

    def __init__(self, buffer: object, key: memory.Key) -> None:
        self.buffer, self.private, self.key = buffer, None, key

    def __del__(self, give: Any = memory.pool.give) -> None:
        if hasattr(self, "buffer") and not self.buffer.is_deleted():
            give(self.key, self.buffer)


@functools.cache
def _reader() -> Callable[[Any], np.ndarray]:
    from numhlo.runtime.jaxlib_adapter import is_on_mesh, read_buffer

    return lambda buffer: resharding.read(buffer) if is_on_mesh(buffer) else read_buffer(buffer)


@dataclasses.dataclass(eq=False, repr=False)
class Form:
    """All that a program is specialised on in an `Array`. Where its windows start is not part of it.

    `form_of` makes equal forms one object, so that guards and caches compare them by identity.
    """

    device: Device
    stored: Type
    path: Path
    layout: Shape | None
    writeable: bool
    is_scalar: bool  # it stands for a NumPy scalar

    def __post_init__(self) -> None:
        self.shape: Shape = self.path[-1].shape if self.path else self.stored.shape

    def __repr__(self) -> str:
        return f"{Type(self.shape, self.stored.dtype)}{' view' * bool(self.path)} on {self.device}"


_forms: weakref.WeakValueDictionary[tuple[object, ...], Form] = weakref.WeakValueDictionary()
_forms_lock = forks.released_in_child(threading.Lock())


@functools.lru_cache(maxsize=1024)
def form_of(*fields: Any) -> Form:
    with _forms_lock:
        return _forms.setdefault(fields, Form(*fields))


@functools.lru_cache(maxsize=1024)
def whole_form(device: Device, type: Type, is_scalar: bool = False) -> Form:
    return form_of(device, type, (), layouts.dense(type.shape), not is_scalar, is_scalar)


def with_access(form: Form, writeable: bool) -> Form:
    return form_of(form.device, form.stored, form.path, form.layout, writeable, form.is_scalar)


class Array(NumpyOperators):
    """An array on a device, made by `to_device` or by a compiled function.

    It behaves like an ndarray: it is mutable, and its views follow its writes. `eager` supplies its operations.
    """

    __slots__ = ("__weakref__", "form", "starts", "storage")
    _hides_frames = True

    def __init__(self, storage: Storage, form: Form, starts: tuple[Shape, ...] = ()) -> None:
        self.storage = storage
        self.form = form
        self.starts = starts

    @property
    def shape(self) -> Shape:
        return self.form.shape

    @property
    def dtype(self) -> np.dtype:
        return self.form.stored.dtype

    @property
    def device(self) -> Device:
        return self.form.device

    @property
    def ndim(self) -> int:
        return len(self.form.shape)

    @property
    def size(self) -> int:
        return math.prod(self.form.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def path(self) -> Path:
        places = zip(self.form.path, self.starts, strict=True)
        return tuple(dataclasses.replace(window, starts=starts) for window, starts in places)

    def on_host(self) -> Any:
        """What this stands for: a NumPy scalar, or a read-only ndarray."""
        contents = self.storage.read()
        if self.form.is_scalar:
            return contents[()]
        return view_of(contents, self.path(), writeable=False) if self.starts else contents

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A read-only snapshot."""
        if copy is False and (self.device.platform != "cpu" or self.device.mesh is not None):
            raise ValueError(f"An array on {self.device} cannot reach NumPy without a copy.")
        return np.array(view_of(self.storage.read(), self.path(), writeable=False), dtype, copy=copy)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self, /) -> tuple[Any, int]:
        self.storage.live_buffer()
        return dlpack.place_of(self.device)

    def to_device(self, device: Device | str, /, *, stream: object = None) -> Array:
        """This array if it is on `device`, and otherwise a copy there."""
        if stream is not None:
            raise ValueError("to_device takes no stream")
        target = resolve_device(device)
        return self if target == self.device else copy_to(self, target)

    def setflags(self, write: bool | None = None) -> None:
        form, storage = self.form, self.storage
        if write is None or bool(write) == form.writeable:
            return
        if write and (not hasattr(storage, "is_locked") or (storage.is_locked and form.path) or self._repeats()):
            raise ValueError("This read-only Array cannot be made writeable; copy it.")
        storage.is_locked = getattr(storage, "is_locked", False) if form.path else not write
        self.form = with_access(form, bool(write))

    def _repeats(self) -> bool:
        return layouts.overlaps_itself(view_of(np.empty(*self.form.stored), self.path()))

    def resize(self, *args: object, **kwargs: object) -> None:
        raise ValueError("An Array cannot be resized in place; use np.resize.")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __delitem__(self, key: object) -> None:
        raise ValueError("cannot delete array elements")

    def __hash__(self) -> int:
        if not self.form.is_scalar:
            raise TypeError("unhashable type: 'Array'")
        value = self.on_host()
        return hash(value) if value == value else id(self)  # each NaN object has a hash of its own

    def __repr__(self) -> str:
        if not hasattr(self.storage, "buffer"):
            return f"Array(donated {self.storage.donation})"
        if isinstance(self.device, Sharding) and self.device.axes and self.device.spans_processes:
            # No process can read it alone.
            return f"Array(shape={self.shape}, dtype={self.dtype}, device={self.device})"
        text = np.array2string(np.asarray(self), separator=", ", prefix="Array(")
        hides_shape = self.size > np.get_printoptions()["threshold"] or (not self.size and self.ndim > 1)
        return f"Array({text}, {f'shape={self.shape}, ' * hides_shape}dtype={self.dtype}, device={self.device})"

    def __copy__(self) -> Array:
        return copy_to(self, self.device)

    def __deepcopy__(self, memo: object) -> Array:
        return self.__copy__()


def _read_with(function: Callable[..., object]) -> Callable[..., object]:
    def method(self: Array, /, *args: object, **kwargs: object) -> object:
        try:
            return function(self.on_host(), *args, **kwargs)
        except Exception as error:
            error.__traceback__ = None
            raise

    return method


# What turns an array into Python's own values reads it on the host.
for _function in (bool, int, float, complex, str, format, round, operator.index, math.floor, math.ceil, math.trunc):
    setattr(Array, f"__{_function.__name__}__", _read_with(_function))
for _name in ("item", "tolist", "tobytes", "tofile", "dump", "dumps"):
    _method = getattr(np.ndarray, _name)
    setattr(Array, _name, _read_with(lambda x, *args, _call=_method, **kwargs: _call(np.asarray(x), *args, **kwargs)))


def from_numpy(array: np.ndarray, device: Device, is_scalar: bool = False) -> Array:
    type, device = Type(array.shape, dtypes.native(array.dtype)), device.fitted(array.shape)
    return Array(Storage(device.put(array)), whole_form(device, type, is_scalar))


def copy_to(array: Array, device: Device) -> Array:
    form = array.form
    if device.mesh is None or device.mesh != form.device.mesh or form.path:
        return from_numpy(np.asarray(array), device, form.is_scalar)
    device = device.fitted(array.shape)
    buffer = sharing.reading(array.storage, lambda buffer: resharding.moved(buffer, form.device, device))
    return Array(Storage(buffer), whole_form(device, form.stored, form.is_scalar))


def view_form(base: Form, path: Path, layout: Shape | None, writeable: bool) -> tuple[Form, tuple[Shape, ...]]:
    """The form and starts of a view, by a path with constant starts, of the whole storage behind `base`."""
    if len(path) == 1 and path[0].source == base.stored.shape and path[0].is_whole():
        path = ()
    windows = tuple(dataclasses.replace(window, starts=()) for window in path)
    starts: Any = tuple(window.starts for window in path)
    return form_of(base.device, base.stored, windows, layout, writeable, False), starts


def device_view(base: Array, path: Path, layout: Shape | None, writeable: bool) -> Array:
    return Array(base.storage, *view_form(base.form, path, layout, writeable))
