"""`profile`: XLA's own profiler, with the user's names and lines added afterwards, so that no call pays for them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from numhlo.api.profiling.naming import with_user_names


@dataclass
class Profile:
    """Where a profile is. The two files are known once the block has ended."""

    directory: Path  # for `xprof --logdir`
    perfetto: Path | None = None  # to open in Perfetto
    xplane: Path | None = None


@contextmanager
def profile(directory: str | os.PathLike[str]) -> Iterator[Profile]:
    """Record the compiled calls of the block, on every thread, and write a new run under `directory`."""
    from numhlo.runtime.jaxlib_adapter import profiler

    written = Profile(Path(directory).absolute())
    written.directory.mkdir(parents=True, exist_ok=True)  # so that a bad path fails before the work, not after it
    session = profiler.Session()
    try:
        yield written
    finally:
        run = session.write(with_user_names(session.stop()), written.directory)
        written.perfetto, written.xplane = (next(run.glob(name), None) for name in ("*.json.gz", "*.xplane.pb"))
