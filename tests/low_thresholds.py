"""Makes the compiler treat tiny arrays as it treats large ones, so that quick tests reach the code for those."""

from unittest import mock

from numhlo import thresholds

LOW = {
    "PACKED_BYTES": 8,
    "SHARED_BYTES": 32,
    "LARGE_BROADCAST": 4,
    "SMALL_UPDATE": 2,
    "PROGRAM_WORK": 1,
    "SPECULATED_ELEMENTS": 4,
    "BROADCAST_ELEMENTS": 4,
    "FORWARDED_ELEMENTS": 2,
    "JOINED_ELEMENTS": 2,
    "FISSION_MATRIX": 4,
    "LARGE_PRODUCT": 8,
    "MATRIX_DOMINANCE": 1,
    "SHARED_MATRIX": 32,
    "MATRIX_BY_VECTOR": 32,
    "SPLIT_COMPLEX_ELEMENTS": 2,
    "SMALL_PRODUCT": 4,
    "LARGE_REDUCTION": 4,
    "REDUCTION_PARTS": 2,
    "SHORTEST_REDUCTION_PART": 1,
    "SMALLEST_SHARED_VALUE": 2,
    "SPARED_OPERATIONS": 2,
    "STORED_ELEMENTS": 4,
    "SMALL_PART": 2,
    "PARTIAL_SUM_BYTES": 16,
    "SLICES_PER_TRIP": 2,
    "SHORTEST_SUMMED_ROW": 4,
    "SHORTEST_KEPT_ROW": 2,
    "TAPE_BYTES": 512,
    "CLEANED_IN_ADVANCE": 2,
    "NATIVE_UNROLLED": 1,
    "NATIVE_STACK_ARRAY": 8,
    "NATIVE_PRODUCT": 8,
    "NATIVE_REPEATED_COST": 1,
    "NATIVE_SORT": 2,
    "NATIVE_OUTLINED_BLOCKS": 12,
    "NATIVE_OUTLINED_TRIPS": 60,
    "SHARED_WORK": 4,
    "SHARED_NANOSECONDS": 1,
    "UNWATCHED_WORK": 16,
    "COPIED_FOR_UNDO": 8,
}


def low_thresholds():
    return mock.patch.multiple(thresholds, **LOW)
