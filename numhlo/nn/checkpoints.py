"""Checkpoints: the arrays, plain values and random generators of any tree, in one safetensors file."""

from __future__ import annotations

import json
import os
import zlib
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

import numhlo
from numhlo.nn.saved_contents import SavedContents, is_within
from numhlo.nn.saved_values import Misfit
from numhlo.runtime.files import replacing

FORMAT, VERSION = "numhlo checkpoint", 2
_MANIFEST_BYTES = 90_000_000  # safetensors reads no header beyond 100 MB
_RESERVED_NAME = "__metadata__"  # safetensors writes a tensor of this name, and then cannot read the file


class CheckpointError(numhlo.NumhloError):
    """A checkpoint is damaged, or does not suit what it is loaded into. Nothing has changed."""


def _require_storable(name: str, array: Any) -> None:
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise TypeError(f"`{name}` is an array of dtype {array.dtype}, which a checkpoint cannot hold")
    if isinstance(array, np.ma.MaskedArray) and array.mask.any():
        raise TypeError(f"`{name}` has a mask, which a checkpoint cannot hold. Save its data and its mask apart.")
    if name == _RESERVED_NAME:
        raise ValueError(f"A checkpoint cannot hold an array named `{name}`")


def _to_stored(array: Any) -> np.ndarray:
    """Safetensors takes little-endian arrays in C order. A complex one gets a last axis for its two parts."""
    array = np.asarray(array)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    return np.asarray(array, array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype, order="C")


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _kind_of(array: Any) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def save_checkpoint(path: str | os.PathLike[str], tree: Any) -> None:
    """Save a model, a `TrainState`, or any tree that holds them. The file is replaced whole or not at all."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    contents = SavedContents(tree)
    if not contents.arrays:
        raise ValueError(f"This {type(tree).__name__} holds no array to save")
    for name, array in contents.arrays.items():
        _require_storable(name, array)
    contents.require_complete()
    stored = {name: _to_stored(array) for name, array in contents.arrays.items()}
    manifest = json.dumps(
        {
            "arrays": {name: [_kind_of(contents.arrays[name]), _checksum(array)] for name, array in stored.items()},
            "generators": {name: each.bit_generator.state for name, each in contents.generators.items()},
            "values": contents.entries(),
        },
        default=lambda value: value.tolist(),
    )
    if len(json.dumps(manifest)) > _MANIFEST_BYTES:
        raise ValueError("The tree's lists and strings are too large for a checkpoint. Keep long series in arrays.")
    metadata = {"format": FORMAT, "version": str(VERSION), "manifest": manifest}
    with replacing(path) as temporary:
        try:
            save_file(stored, temporary, metadata | {"checksum": str(zlib.crc32(manifest.encode()))})
        except SafetensorError as error:
            raise OSError(f"Cannot save {path}: {error}") from None


def load_checkpoint(path: str | os.PathLike[str], tree: Any, part: str = "") -> Any:
    """Restore `tree` in place, and return it. It must hold arrays of the same names, shapes and dtypes as were saved.

    With a `part`, such as "state.model", `tree` stands for that part of what was saved. Everything is checked first,
    so after a `CheckpointError` nothing has changed. If `tree` is a tuple, only the result has its new values.
    """
    contents = SavedContents({part: tree} if part else tree)
    if on_device := {name: x for name, x in contents.arrays.items() if isinstance(x, numhlo.Array)}:
        numhlo.wait(on_device)  # which raises for one that was donated
    try:
        arrays, manifest = _read(Path(path), contents, part)
        if "values" in manifest:
            restored, restoration = contents.restoration(manifest["values"], part)
        else:
            restored, restoration = contents.numbers_restoration(manifest["numbers"])
        if part and not (arrays or contents.generators or restoration.writes):
            raise CheckpointError(f"it has nothing under `{part}`")
    except (CheckpointError, Misfit) as error:
        raise CheckpointError(f"Cannot load {path}: {error}.") from None
    for name, target in contents.arrays.items():
        _overwrite(target, arrays.pop(name))
    for name, generator in contents.generators.items():
        generator.bit_generator.state = manifest["generators"][name]
    for write in restoration.writes:
        write()
    return restored[part] if part else restored


def _overwrite(target: Any, stored: np.ndarray) -> None:
    target[...] = stored.view(target.dtype.name)[..., 0] if target.dtype.kind == "c" else stored


def _read(path: Path, contents: SavedContents, part: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    path.open("rb").close()  # for the usual errors about a missing file or a folder
    try:
        with safe_open(path, "numpy") as file:
            manifest = _manifest(file.metadata() or {})
            _require_match(manifest, contents, part)
            arrays = {name: _tensor(file, name) for name in contents.arrays}
    except SafetensorError as error:
        raise CheckpointError(f"{_diagnosis(path)} ({error})") from None
    for name, array in arrays.items():
        target = contents.arrays[name]
        expected = (target.shape + (2,) * (target.dtype.kind == "c"), np.zeros((), target.dtype).real.dtype.name)
        if (array.shape, array.dtype.name) != expected or _checksum(array) != manifest["arrays"][name][1]:
            raise CheckpointError(f"it is damaged: `{name}` does not match its checksum")
    return arrays, manifest


def _tensor(file: Any, name: str) -> np.ndarray:
    try:
        return file.get_tensor(name)
    except (AttributeError, TypeError):  # another program has converted it, and kept the metadata
        raise CheckpointError(f"it is damaged: `{name}` has a dtype that NumPy lacks") from None


def _diagnosis(path: Path) -> str:
    """Why safetensors may have rejected a file. It begins with the length of a JSON header, in 8 bytes."""
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] not in (b"", b"{"):
        return "it is not a safetensors file"
    return f"it is truncated or damaged, at {path.stat().st_size:,} bytes"


def _manifest(metadata: dict[str, str]) -> dict[str, Any]:
    if metadata.get("format") != FORMAT:
        raise CheckpointError("it is a safetensors file, but `save_checkpoint` did not write it")
    if metadata.get("version", "") not in map(str, range(1, VERSION + 1)):
        raise CheckpointError(f"it has format version {metadata.get('version')}, and this numhlo reads up to {VERSION}")
    if metadata.get("checksum") != str(zlib.crc32(metadata.get("manifest", "").encode())):
        raise CheckpointError("it is damaged: its list of contents does not match its checksum")
    return json.loads(metadata["manifest"])


def _require_match(manifest: dict[str, Any], contents: SavedContents, part: str) -> None:
    saved = {name: kind for name, (kind, _) in manifest["arrays"].items()}
    saved |= {name: f"a {state['bit_generator']} generator" for name, state in manifest["generators"].items()}
    wanted = {name: _kind_of(array) for name, array in contents.arrays.items()}
    wanted |= {name: f"a {type(each.bit_generator).__name__} generator" for name, each in contents.generators.items()}
    differences = [
        f"`{name}` is {saved.get(name, 'absent')} in the file, but {wanted.get(name, 'absent')} here"
        for name in wanted | saved
        if saved.get(name) != wanted.get(name) and is_within(name, part)
    ]
    if differences:
        more = f"; and {len(differences) - 3} more differences" * (len(differences) > 3)
        if all("optimiser_state." in each and "absent" in each for each in differences):
            more += ". If some parameters had never been trained, make the TrainState while just those are frozen"
        raise CheckpointError(f"it is for another model or optimiser: {'; '.join(differences[:3])}{more}")
    for name, array in contents.arrays.items():
        if not array.flags.writeable:
            raise CheckpointError(f"`{name}` is read-only")
    for name, generator in contents.generators.items():
        try:
            deepcopy(generator.bit_generator).state = manifest["generators"][name]
        except (TypeError, ValueError, KeyError, OverflowError):
            raise CheckpointError(f"this NumPy does not accept the state of the generator `{name}`") from None
