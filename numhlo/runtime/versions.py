"""Which jaxlib is installed, for the few faults that only some versions have."""

import functools


@functools.cache
def jaxlib_is_before(*version: int) -> bool:
    import jaxlib.version

    return jaxlib.version.__version_info__ < version
