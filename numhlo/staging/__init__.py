"""The interpreter of Python. It walks the user's source over tracers and a private overlay of the heap.

The modules call each other in a circle, as the language does, so they import one another by module.
"""

from numhlo import functions  # noqa: F401  (fills the table)
from numhlo.staging import (  # noqa: F401  (they register models)
    arrays,
    builtins,
    callables,
    dicts,
    iterators,
    library,
    lists,
    output,
    randomness,
)
