"""Saves a user's file so that, whatever happens, its path holds the old contents or all of the new."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A place to write a file. Once that is on the disk, it takes the place of `path`, and keeps its permissions."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save {path}: it is a device, a pipe or a socket, which a file must not replace")
    try:
        # A folder, since a library may put temporary files of its own beside the one that it is asked for.
        with tempfile.TemporaryDirectory(".partial", f".{target.name[:40]}.", target.parent) as folder:
            temporary, blank = Path(folder, "new"), Path(folder, "blank")
            yield temporary
            blank.touch()  # it has the permissions that the user's new files get
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            shutil.copymode(target if target.is_file() else blank, temporary)
            temporary.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None  # not the temporary name
