"""The exported file: a ZIP archive whose comment is the SHA-256 of all that comes before it."""

import contextlib
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from numhlo.api.exporting import ExportFileError, constants

FORMAT, VERSION = "numhlo export", 1
STABLEHLO_VERSION = "1.9.0"  # far older than the oldest supported jaxlib's, and has every operation that we emit
MANIFEST, MODULE = "manifest.json", "module.mlirbc"
_DIGEST_SIZE = 64  # hexadecimal digits


class Contents(NamedTuple):
    manifest: dict[str, Any]
    module: bytes
    weights: list[np.ndarray]  # as `manifest["weights"]` lists them


def write(path: str, contents: Contents) -> None:
    """The file appears whole, or what was there stays."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = bytes(_DIGEST_SIZE)
        manifest = {"format": FORMAT, "version": VERSION, "stablehlo": STABLEHLO_VERSION, **contents.manifest}
        # A bare `ZipInfo` has a fixed date, so equal programs give equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, indent=1))
        archive.writestr(zipfile.ZipInfo(MODULE), contents.module)
        for index, weight in enumerate(contents.weights):
            archive.writestr(zipfile.ZipInfo(f"weights/{index}"), weight.tobytes())
    body, target = stream.getbuffer()[:-_DIGEST_SIZE], os.path.realpath(path)
    partial = os.path.join(os.path.dirname(target), f".numhlo-{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            file.writelines((body, _digest(body)))
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Contents]:
    """The file's contents. If the block cannot make sense of them, that is the file's error too."""
    with open(name := os.fspath(path), "rb") as file:
        data = file.read()
    if MANIFEST.encode() not in data[:64] and _digest(data[:-_DIGEST_SIZE]) != data[-_DIGEST_SIZE:]:
        raise ExportFileError(f"{name} is damaged, or was not written by `numhlo.export`.")
    if _digest(memoryview(data)[:-_DIGEST_SIZE]) != data[-_DIGEST_SIZE:]:
        raise ExportFileError(f"{name} is damaged or incomplete: its checksum does not match. Copy or export it again.")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            if (manifest["format"], manifest["version"]) != (FORMAT, VERSION):
                found = f"version {manifest['version']!r} of the format {manifest['format']!r}"
                raise ExportFileError(f"{name} has {found}, and this numhlo reads version {VERSION}. Upgrade numhlo.")
            weights = [
                np.frombuffer(archive.read(f"weights/{index}"), constants.dtype(each["dtype"])).reshape(each["shape"])
                for index, each in enumerate(manifest["weights"])
            ]
            yield Contents(manifest, archive.read(MODULE), weights)
    except (zipfile.BadZipFile, LookupError, TypeError, ValueError) as error:
        raise ExportFileError(f"{name} is not a valid exported function: {error}") from None


def _digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
