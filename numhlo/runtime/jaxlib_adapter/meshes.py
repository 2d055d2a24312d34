"""Buffers that span several devices, and how XLA describes their division."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.runtime.jaxlib_adapter import _jax, import_jax, make_putter, read_buffer
from numhlo.runtime.meshes import Axes

jax = import_jax()


class Grid:
    """XLA's devices, arranged along named axes."""

    def __init__(self, devices: Sequence[Any], sizes: dict[str, int]) -> None:
        self.devices, self.client = tuple(devices), devices[0].client
        self.local = [device for device in devices if device.process_index == self.client.process_index()]
        self.mesh = jax.sharding.Mesh(np.array(devices).reshape(list(sizes.values())), tuple(sizes))
        self.sharding = functools.cache(self._sharding)

    def memory_stats(self) -> Any:
        return self.local[0].memory_stats()

    def _sharding(self, axes: Axes) -> Any:
        return jax.sharding.NamedSharding(self.mesh, jax.sharding.PartitionSpec(*(names or None for names in axes)))

    def _chosen(self, shardings: Sequence[Any] | None, count: int) -> list[Axes]:
        from jax._src.sharding_impls import parse_flatten_op_sharding

        if not shardings or not count:  # a mesh of one device has none
            return [()] * count
        return [axes_in(parse_flatten_op_sharding(each, self.mesh)[0]) for each in shardings]

    def parameter_axes(self, executable: Any, count: int) -> list[Axes]:
        return self._chosen(executable.get_parameter_shardings(), count)

    def result_axes(self, executable: Any, count: int) -> list[Axes]:
        return self._chosen(executable.get_output_shardings(), count)

    def placed_results(self, executable: Any, types: Sequence[Any]) -> list[tuple[Any, Any]]:
        pairs = zip(types, self.result_axes(executable, len(types)), strict=True)
        return [(jax.core.ShapedArray(*type), self.sharding(axes)) for type, axes in pairs]

    def places(self, axes: Axes, shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
        """The part of an array that each of this process's devices holds."""
        found = self.sharding(axes).devices_indices_map(shape)
        return [found[device] for device in self.local]

    def assembler(self, axes: Axes, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[Sequence[np.ndarray]], Any]:
        """A function from a piece for each of this process's devices to a buffer that holds copies of them.

        They go one by one, because jaxlib 0.10 fails on a batch in which only some devices get the same piece.
        """
        aval, sharding = jax.core.ShapedArray(shape, dtype), self.sharding(axes)
        putters = [make_putter(device, sharding.shard_shape(shape), dtype, False) for device in self.local]
        return lambda pieces: _jax.ArrayImpl(aval, sharding, list(map(operator.call, putters, pieces)), True, True)

    def make_putter(self, axes: Axes, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[Any], Any]:
        places: list[Any] = [(*place, ...) for place in self.places(axes, shape)]
        assemble = self.assembler(axes, shape, dtype)

        def put(contents: Any) -> Any:
            array = np.asarray(contents, dtype)
            return assemble([array[place] for place in places])

        return put


def axes_in(spec: Any) -> Axes:
    return tuple((names,) if isinstance(names, str) else tuple(names or ()) for names in spec)


def read_whole(buffer: Any) -> np.ndarray:
    """A read-only ndarray of a divided buffer's contents, all of which this process holds."""
    if buffer.sharding.is_fully_replicated:
        return read_buffer(buffer._arrays[0])
    whole, places = np.empty(buffer.shape, buffer.dtype), buffer.sharding.devices_indices_map(buffer.shape)
    distinct = {repr(places[piece.device]): piece for piece in buffer._arrays}
    for piece in distinct.values():
        whole[places[piece.device]] = read_buffer(piece)
    whole.flags.writeable = False
    return whole
