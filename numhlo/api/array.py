"""The ways of `Array`s to and from the host and pickles."""

import copyreg
import os
from typing import Any, TypeVar

import numpy as np

from numhlo import trees
from numhlo.api import eager, namespace  # noqa: F401  (they complete `Array` and the tracers)
from numhlo.arrays import sharing
from numhlo.arrays.array import Array, copy_to, from_numpy
from numhlo.ir import dtypes
from numhlo.runtime.devices import VARIABLE, Device, devices, devices_of, resolve_device
from numhlo.staging.values.objects import models
from numhlo.tracer.state import refusal

T = TypeVar("T")


def to_device(tree: object, device: Device | str | None = None) -> Any:
    """A copy of `tree` in which every array is a new `Array` on `device`. Other leaves stay as they are."""
    target = resolve_device(device)
    return trees.map_leaves(lambda leaf: send(leaf, target), tree)


def send(leaf: object, device: Device) -> object:
    if isinstance(leaf, Array):
        return copy_to(leaf, device)
    if isinstance(leaf, np.generic) and dtypes.is_supported(leaf.dtype):
        return from_numpy(np.asarray(leaf), device, is_scalar=True)
    if not isinstance(leaf, np.ndarray):
        return leaf
    require_numeric(leaf)
    return from_numpy(leaf, device)


def require_numeric(array: np.ndarray) -> None:
    if type(array) not in (np.ndarray, np.memmap) or not dtypes.is_supported(dtypes.native(array.dtype)):
        raise TypeError(
            f"a {type(array).__name__} of dtype {array.dtype} cannot go to a device; convert it to a numeric ndarray"
        )


def to_numpy(tree: object) -> Any:
    """A copy of `tree` in which every array is a new, writable ndarray."""

    def fetch(leaf: object) -> object:
        if isinstance(leaf, Array):
            return np.array(leaf)[()] if leaf.form.is_scalar else np.array(leaf)
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return trees.map_leaves(fetch, tree)


def wait(tree: T) -> T:
    """Return `tree` once all its arrays are computed. Only a GPU runs ahead of Python."""
    for array in trees.leaves_of_type(tree, Array):
        storage, device = array.storage, array.form.device
        if not hasattr(storage, "buffer"):
            storage.live_buffer(next(f"`{path}`" for path, leaf in trees.leaves(tree, "tree") if leaf is array))
        elif (device.platform != "cpu" or device.mesh is not None or sharing.USES) and not storage.is_private():
            sharing.reading(storage, _wait_for)
    return tree


def _wait_for(buffer: object) -> None:
    from numhlo.runtime.jaxlib_adapter import wait_for

    wait_for(buffer)


def _unpickle(contents: np.ndarray, device_name: str, is_scalar: bool) -> Array:
    """On the device of that name if there is one to use, and else on the default. Stored pickles name this."""
    only_cpus = device_name.startswith("cpu") or os.environ.get(VARIABLE, "").startswith("cpu")
    candidates = devices_of("cpu") if only_cpus else devices()  # which opens the GPUs
    device = next((each for each in candidates if str(each) == device_name), None)
    return from_numpy(contents, resolve_device(device), is_scalar)


copyreg.pickle(Array, lambda array: (_unpickle, (np.asarray(array), str(array.device), array.form.is_scalar)))


@models(to_device, to_numpy, wait)
def _in_a_program(*args: object, **kwargs: object) -> object:
    raise refusal(
        "`to_device`, `to_numpy` and `wait` cannot be compiled: a program's arrays are all on its device.",
        "Use them on the arguments before the call, or on the result after it.",
    )
