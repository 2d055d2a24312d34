"""A folder of checksummed entries: bounded, private to the user, and shared by processes without locks.

An entry appears by a rename, so it is there whole or not at all. Whatever goes wrong here only makes a miss.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

FOLDER_VARIABLE, SIZE_VARIABLE = "NUMHLO_CACHE", "NUMHLO_CACHE_MB"
DEFAULT_MEGABYTES = 1024
HEADER = b"numhlo cache 1\n"  # the format's version; then come the SHA-256 of key and contents, and the contents
_BLOCK = 4096
# Gains a byte for each block that any process stores, so a writer learns the total without listing the folder.
_TALLY = "numhlo.tally"
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.(numhlo|[0-9a-f]+\.partial)")
_ABANDONED_SECONDS = 3600
_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))


class Summary(NamedTuple):
    folder: Path | None  # None when the cache is switched off
    entries: int
    bytes: int
    limit: int
    problem: str  # why the folder is not used or gains no entries, if so


def folder() -> Path | None:
    """Where the entries are, whether or not it exists yet. None when the cache is switched off."""
    chosen = os.environ.get(FOLDER_VARIABLE, "")
    if chosen.lower() in ("off", "0", "false", "no"):
        return None
    if chosen and chosen.lower() not in ("on", "1", "true", "yes"):
        return Path(os.path.expanduser(chosen))
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA", "")}.get(sys.platform, "~/.cache")
    bases = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser(usual))
    return next((Path(base, "numhlo") for base in bases if os.path.isabs(base)), None)


def limit() -> int:
    """How many bytes the entries may take."""
    text = os.environ.get(SIZE_VARIABLE) or str(DEFAULT_MEGABYTES)
    try:
        return max(int(float(text) * 2**20), 0)
    except (ValueError, OverflowError):
        _warn_once(f"{SIZE_VARIABLE} must be a number of megabytes, not {text!r}; using {DEFAULT_MEGABYTES}.")
        return DEFAULT_MEGABYTES * 2**20


def read(key: bytes) -> bytes | None:
    """The contents stored under a key of 32 bytes, unless they are missing, damaged, oversized or open to others."""
    try:
        if (place := _private_folder()) is None:
            return None
        path = _entry(place, key)
        with open(path, "rb", opener=_open) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or _is_open_to_others(status) or status.st_size > limit():
                return None
            header, checksum, contents = file.read(len(HEADER)), file.read(32), file.read()
    except (OSError, MemoryError):
        return None
    if header != HEADER or checksum != _checksum(key, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return contents


def is_writable() -> bool:
    """Whether `write` is worth preparing for. This makes the folder."""
    with contextlib.suppress(OSError):
        if place := folder():
            place.parent.mkdir(0o700, parents=True, exist_ok=True)
            place.mkdir(0o700, exist_ok=True)
            return _private_folder() is not None and os.access(place, os.W_OK)
    return False


def write(key: bytes, contents: bytes) -> None:
    place, most, blocks = folder(), limit(), _blocks(len(HEADER) + 32 + len(contents))
    if place is None or blocks * _BLOCK > most // 2 or not is_writable():
        return
    partial = place / f"{key.hex()}.{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb", opener=_open) as file:
            file.writelines((HEADER, _checksum(key, contents), contents))
        os.replace(partial, _entry(place, key))
        with open(place / _TALLY, "ab", buffering=0, opener=_open) as tally:
            tally.write(bytes(blocks))
            if tally.tell() == blocks or tally.tell() * _BLOCK > most:  # a new tally knows nothing of older entries
                tally.truncate(_trim(place, most * 3 // 4))
    except OSError:
        pass
    finally:
        _remove(partial)


def summary() -> Summary:
    """What the cache holds. This changes nothing."""
    place = folder()
    files = _files(place) if place else {}
    problem = ""
    if place and os.path.exists(place):
        problem = _objection(place) or ("" if os.access(place, os.W_OK) else "it is read-only")
    entries = sum(path.suffix == ".numhlo" for path in files)
    return Summary(place, entries, sum(status.st_size for status in files.values()), limit(), problem)


def clear() -> int:
    """Delete every entry, and no other file. Returns how many went."""
    if (place := folder()) is None:
        return 0
    _remove(place / _TALLY)
    return sum(_remove(path) and path.suffix == ".numhlo" for path in _files(place))


def _entry(place: Path, key: bytes) -> Path:
    return place / f"{key.hex()}.numhlo"


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _FLAGS, 0o600)


def _checksum(key: bytes, contents: bytes) -> bytes:
    digest = hashlib.sha256(key)
    digest.update(contents)
    return digest.digest()


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _is_open_to_others(status: os.stat_result) -> bool:
    return os.name == "posix" and (status.st_uid != os.geteuid() or bool(status.st_mode & 0o022))


def _objection(place: Path) -> str:
    status = place.stat()
    if not stat.S_ISDIR(status.st_mode):
        return "it is not a folder"
    return "another user can write to it" if _is_open_to_others(status) else ""


def _private_folder() -> Path | None:
    """Loading an entry runs its code, so nobody else may be able to put one there."""
    place = folder()
    if place is not None and (objection := _objection(place)):
        remedy = f"Set {FOLDER_VARIABLE} to a folder of your own with mode 700, or to `off`."
        _warn_once(f"numhlo does not keep compiled programs in {place}, because {objection}. {remedy}")
        return None
    return place


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _files(place: Path) -> dict[Path, os.stat_result]:
    files = {}
    with contextlib.suppress(OSError):
        for name in filter(_OUR_FILES.fullmatch, os.listdir(place)):
            with contextlib.suppress(OSError):  # another process has just removed it
                files[place / name] = (place / name).lstat()
    return files


def _remove(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True


def _trim(place: Path, most: int) -> int:
    """Keep the latest entries that fit in `most` bytes. Returns how many blocks they take."""
    kept = seen = 0
    for path, status in sorted(_files(place).items(), key=lambda file: -file[1].st_mtime_ns):
        if path.suffix == ".partial":
            if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                _remove(path)
            continue
        seen += _blocks(status.st_size)
        if seen * _BLOCK <= most or not _remove(path):
            kept += _blocks(status.st_size)
    return kept
