"""XLA's profiler."""

import itertools
import tempfile
import threading
from pathlib import Path

from jaxlib import _profiler

from numhlo.errors import NumhloError
from numhlo.runtime.spans import RECORDING

_recording = threading.Lock()


class Session:
    """Records from when it is made. XLA has one profiler for the whole process."""

    def __init__(self) -> None:
        options = _profiler.ProfileOptions()
        options.python_tracer_level, options.enable_hlo_proto = 0, True
        if not _recording.acquire(blocking=False):
            raise NumhloError("A profile is already being recorded.")
        try:
            self._session = _profiler.ProfilerSession(options)
        except BaseException:
            _recording.release()
            raise
        RECORDING.append(_profiler.TraceMe)

    def stop(self) -> bytes:
        """What was recorded, as an `XSpace` message."""
        try:
            RECORDING.clear()
            return self._session.stop()
        finally:
            _recording.release()

    def write(self, space: bytes, directory: Path) -> Path:
        """Add a run where XProf looks for one, and return its folder."""
        runs = directory / "plugins" / "profile"
        runs.mkdir(parents=True, exist_ok=True)
        # XLA names a run by the second, and would write over another of the same.
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            self._session.export(space, scratch)
            (made,) = Path(scratch, "plugins", "profile").iterdir()
            names = (runs / (made.name + f"_{count}" * (count > 1)) for count in itertools.count(1))
            return made.rename(next(name for name in names if not name.exists()))
