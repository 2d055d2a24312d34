"""Makes the compiler treat tiny arrays as it treats large ones, so that quick tests reach the code for those."""

import contextlib
from unittest import mock

from numhlo.api.convention import wiring
from numhlo.lowering import fences, kernels
from numhlo.passes import branches, shapes, slices, updates
from numhlo.passes.cpu import (
    blas_products,
    complex_parts,
    products,
    reductions,
    scalar_loops,
    shared_values,
    stores,
    strips,
    sweeps,
    true_lengths,
    vector_products,
)
from numhlo.passes.raising import fission
from numhlo.runtime import memory
from numhlo.transforms import tapes, transposes

LOW = {
    wiring: {"PACKED_BYTES": 8},
    memory: {"SHARED_BYTES": 32},
    fences: {"LARGE_BROADCAST": 4, "SMALL_UPDATE": 2},
    kernels: {"PROGRAM_WORK": 1},
    branches: {"SPECULATION_LIMIT": 4},
    shapes: {"LARGE": 4},
    slices: {"SMALL_ARRAY": 2},
    updates: {"JOINED_ELEMENTS": 2},
    fission: {"SMALLEST_MATRIX": 4},
    blas_products: {"LARGE_PRODUCT": 8, "DOMINANCE": 1, "SHARED_MATRIX": 32, "MATRIX_BY_VECTOR": 32},
    complex_parts: {"SHORTEST": 2},
    products: {"SMALL_PRODUCT": 4},
    reductions: {"LARGE": 4, "PARTS": 2, "SHORTEST_PART": 1},
    scalar_loops: {"LARGE_OPERAND": 32},
    shared_values: {"SMALLEST": 2, "WORTH_STORING": 2},
    stores: {"WORTH_STORING": 4, "SMALL_PART": 2},
    strips: {"WIDE": 4},
    true_lengths: {"PADDED_UP_TO": 3, "WIDE": 4},
    vector_products: {"LANE_BYTES": 16, "PER_TRIP": 2, "SHORTEST_SUMMED_ROW": 4, "SHORTEST_KEPT_ROW": 2},
    sweeps: {"SHORTEST_COLUMN": 2, "UNCACHED": 32},
    tapes: {"BUDGET": 512},
    transposes: {"CLEANED_IN_ADVANCE": 2},
}


@contextlib.contextmanager
def low_thresholds():
    with contextlib.ExitStack() as patches:
        for module, values in LOW.items():
            patches.enter_context(mock.patch.multiple(module, **values))
        yield
