"""The arena: memory that one run of a kernel allocates, for the containers that change with the data.

A container is a header, whose address is its handle, and a block of rows. A row is a run of 8-byte words, which begins
with the handles that it holds. A dictionary or set also has a table of row numbers, which is probed linearly. The
elements of a stored array are the block of a container that never changes.

Addresses are int64 values. Accesses with different `owner`s never overlap.
"""

from numhlo.errors import TraceError
from numhlo.ir.dtypes import BOOL, INT64
from numhlo.ir.graph import Primitive, Region, Type

WORD = 8
# The offsets of a header's fields.
(
    ROWS,  # the address of the first row
    LENGTH,  # in rows
    END,  # of the room for rows
    BLOCK,  # what `malloc` gave, or zero
    WIDTH,  # of a row, in bytes
    LINKS,  # how many handles a row begins with
    REMOVED,  # how many rows of a dictionary hold only a negated hash code, as their keys are gone
    LEADING,  # how many of those come first
    TABLE,  # It is zero until the keys of the caller's dictionary have been hashed.
    MASK,  # the table's size, less one
    CHANGES,  # of a dictionary's keys or a deque's length, which no loop over it may see
    DIRTY,  # The caller's container needs the new contents.
    OLDER,  # the container that was made before this one
    BIRTH,  # It is zero for the caller's, and one for what is never collected.
    MARK,
    NO_ENTRY,  # the table of an empty dictionary
    HEADER_BYTES,
) = range(0, 17 * WORD, WORD)

WIDEST_ROW = 64 * WORD
# The offsets of the fields of the arena itself. A loop collects garbage once `BYTES` passes its depth's allowance.
NEWEST, CLOCK, BYTES, MARKED, STACK, ALLOWANCES = range(0, 6 * WORD, WORD)
ZEROS = ALLOWANCES + 32 * WORD  # What must not be read is read from here.
STATE_BYTES = ZEROS + WIDEST_ROW
LONGEST = 1 << 40  # rows
FIRST_ALLOWANCE = 4 << 20
STORED_ARRAYS = "arrays"  # an owner


def _primitive(name: str, infer: object) -> Primitive:
    return Primitive(f"arena_{name}", infer, effectful=True, late=True)  # type: ignore[arg-type]


# Those with a `when` do nothing unless it holds. The result of a store means nothing.
load = _primitive("load", lambda address, *, offset, dtype, owner: Type((), dtype))
store = _primitive("store", lambda when, address, value, *, offset, owner: Type((), BOOL))
# Only the first `count` rows are touched. An array that `is_lasting` is read where it lies, and any other is copied.
load_array = _primitive("load_array", lambda address, count, *, type, owner, is_lasting: type)
store_array = _primitive("store_array", lambda address, count, value, *, owner: Type((), BOOL))
call = _primitive("call", lambda when, *operands, name: Type((), INT64))  # of a function in `native.arena_library`
OPERATIONS = (load, store, load_array, store_array, call)


def is_used_by(graph: Region) -> bool:
    return any(node.op in OPERATIONS for node in graph.walk())


def require_unused(graph: Region, consequence: str) -> None:
    for node in (node for node in graph.walk() if node.op in OPERATIONS and node.location.line):
        cause = "This line has a container or a recursion that changes with the data, which only a kernel on the CPU"
        remedy = "Keep the data in arrays whose sizes are fixed, and write a recursion as a loop."
        raise TraceError(f"{cause} can run. {consequence}", remedy, (node.location,))
