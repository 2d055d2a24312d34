"""NumPy's and Python's functions over tracers, by family. Importing this package fills the table."""

from numhlo.functions import (  # noqa: F401
    arithmetic,
    creation,
    elementwise,
    indexing,
    joining,
    operators,
    products,
    python_numbers,
    reductions,
    shapes,
    transcendental,
    ufunc_methods,
)
