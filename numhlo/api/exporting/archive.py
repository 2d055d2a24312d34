"""The exported file: a ZIP archive whose comment is the SHA-256 of all that comes before it."""

import contextlib
import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from numhlo.api.exporting import ExportFileError, constants
from numhlo.runtime.files import replacing

FORMAT, VERSION = "numhlo export", 1
STABLEHLO_VERSION = "1.9.0"  # far older than the oldest supported jaxlib's, and has every operation that we emit
MANIFEST, MODULE = "manifest.json", "module.mlirbc"
_DIGEST_SIZE = 64  # hexadecimal digits
_ZIP_START = b"PK\x03\x04"
_CHUNK = 1 << 20


class Contents(NamedTuple):
    manifest: dict[str, Any]
    module: bytes
    weights: list[np.ndarray]  # as `manifest["weights"]` lists them


def write(path: str, contents: Contents) -> None:
    """The file appears whole, or what was there stays."""
    manifest = {"format": FORMAT, "version": VERSION, "stablehlo": STABLEHLO_VERSION, **contents.manifest}
    with replacing(path) as temporary, temporary.open("w+b") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(_DIGEST_SIZE)
            # A bare `ZipInfo` has a fixed date, so equal programs give equal files.
            archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, indent=1))
            archive.writestr(zipfile.ZipInfo(MODULE), contents.module)
            for index, weight in enumerate(contents.weights):
                archive.writestr(zipfile.ZipInfo(f"weights/{index}"), weight.tobytes())
        digest = _digest(file)
        file.seek(-_DIGEST_SIZE, os.SEEK_END)
        file.write(digest)


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Contents]:
    """The file's contents. If the block cannot make sense of them, that is the file's error too."""
    with open(name := os.fspath(path), "rb") as file:
        try:
            with zipfile.ZipFile(_verified(file, name)) as archive:
                contents = _unpacked(archive, name)
            yield contents
        except (zipfile.BadZipFile, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ExportFileError(f"{name} is not a valid exported function: {error}") from None


def _verified(file: BinaryIO, name: str) -> BinaryIO:
    """The file, once its checksum holds. One of another kind, which may be huge, is told by its two ends."""
    start = file.read(64)
    if start.startswith(_ZIP_START):
        if not file.seekable():  # a pipe
            file = io.BytesIO(start + file.read())
        file.seek(max(file.seek(0, os.SEEK_END) - _DIGEST_SIZE, 0))
        stored = file.read(_DIGEST_SIZE)
        if re.fullmatch(rb"[0-9a-f]+", stored) and stored == _digest(file):
            return file
    if MANIFEST.encode() in start:
        raise ExportFileError(f"{name} is damaged or incomplete: its checksum does not match. Copy or export it again.")
    raise ExportFileError(f"{name} is damaged, or was not written by `numhlo.export`.")


def _unpacked(archive: zipfile.ZipFile, name: str) -> Contents:
    def member(title: str) -> bytes:
        if archive.getinfo(title).compress_type != zipfile.ZIP_STORED:  # it could unpack to any size
            raise ValueError(f"its member {title} is compressed")
        return archive.read(title)

    manifest = json.loads(member(MANIFEST))
    if (manifest["format"], manifest["version"]) != (FORMAT, VERSION):
        found = f"version {manifest['version']!r} of the format {manifest['format']!r}"
        raise ExportFileError(f"{name} has {found}, and this numhlo reads version {VERSION}. Upgrade numhlo.")
    weights = [
        np.frombuffer(member(f"weights/{index}"), constants.dtype(each["dtype"])).reshape(each["shape"])
        for index, each in enumerate(manifest["weights"])
    ]
    return Contents(manifest, member(MODULE), weights)


def _digest(file: BinaryIO) -> bytes:
    """Of all but the comment."""
    digest, size = hashlib.sha256(), file.seek(0, os.SEEK_END) - _DIGEST_SIZE
    file.seek(0)
    for start in range(0, size, _CHUNK):
        digest.update(file.read(min(_CHUNK, size - start)))
    return digest.hexdigest().encode()
