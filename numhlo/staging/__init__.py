"""The interpreter of Python. It walks the user's source over tracers and a private overlay of the heap.

`language`, `models` and `effects` call each other in a circle, as the language does, so they import by module.
"""

from numhlo import functions  # noqa: F401  (fills the table)
from numhlo.staging.models import arrays, builtins, callables, dicts, iterators, library, lists  # noqa: F401

# isort: split
from numhlo.staging.arena import given  # noqa: F401
from numhlo.staging.dtypes import records, times  # noqa: F401
from numhlo.staging.effects import output, randomness  # noqa: F401  (these and the above register models)
