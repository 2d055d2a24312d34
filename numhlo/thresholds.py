"""The sizes at which numhlo changes its method, and its limits. They are read at each use, so tests can lower them."""

# Past these limits a trace is refused. The manual states them.
UNROLLED_NODES = 20_000
TRACED_CALLS = 30_000
LOOP_DEPTH = 12  # a loop traces its body at least twice, so each level doubles the work
ITEMS_READ = 32_768  # read from the caller's lists, tuples and dictionaries
UNROLLED_TRIPS = 10_000  # of one loop
TRACE_WORK = 50_000  # of one trace, with all that it has traced again
SMALL_TRACE_WORK = 8000  # the same for a function that can fall back, if its arrays are small...
SMALL_ARRAYS = 300  # ...which is this many elements for each operation
COMPILATION_WORK = 600  # what a value counts for if tracing must compile a program to learn it
PATIENT_SECONDS = 20  # in Python, after which such a function is compiled all the same
STACKED_ELEMENTS = 1 << 25  # of a list of arrays that is read as one
CALL_DEPTH = 48
CONTAINER_ITEMS = 4096  # items read from one list, tuple or dictionary
KINDS = 64  # at one position
LIST_BYTES = 1 << 30
BRANCH_DEPTH = 150  # the time to compile grows with the cube of the depth
# Each number in a list is a scalar of the program. Past the next two, XLA takes minutes over them.
UNROLLED_WRITES = 600  # trips of the unrolled loops around one write
SCATTERED_ITEMS = 2000  # that the run-time indices of one trace visit
SORTED_ITEMS = 64  # that are sorted by run-time keys; each may end up in any place
CHOICES_PER_CALL = 6
TUPLE_SIZES = 4  # at one place in an item of the arena
NESTED_ITEMS = 8  # levels of tuples or containers in an item of the arena
SAVED_IN_RECURSION = 1 << 16  # bytes of the arrays that one call keeps while it makes another

# Tracing
UNROLLED_FOR_INDEX = 32  # a loop of up to this many trips is unrolled to index a list
UNROLLED_GROWTH = 32  # a loop of up to this many trips is unrolled to append to a list
LIST_LENGTHS = 3  # that one list may have at one point, before the arena is preferred
UNROLLED_RECURSION = 200  # calls of a function from itself
UNROLLED_DATA_RECURSION = 6  # levels, each under a branch on data
CROSSING_FACTOR = 40  # Python is faster if the caller's containers take this many times longer to read than to use.
FIRST_LIST_CAPACITY = 4096  # items, where the number of trips has no limit
MODEST_SIZE = 1 << 20  # elements; as many as the largest input has are modest too
FIRST_CAPACITY = 256
FIRST_BROADCAST_CAPACITY = 8
LARGEST_CAPACITY = 1 << 30
FOLDED_ELEMENTS = 1024  # elements
UNROLLED_IN_A_SITE = 320  # operations; more take seconds to compile, and the sites inside can serve instead

# Sizes that change
EXACT_SIZES = 2  # programs for exact sizes, before one serves many
VARIED_SIZES = 2  # of one axis, before it is elastic
SMALLEST_BUCKET = 16
LARGEST_ELASTIC = 1 << 22  # elements of an array that is padded
SIZES_TIMED = 4096
COMPILATIONS_IN_A_ROW = 12  # after which calls may run in Python
LIKELY_SPEED_UP = 100  # over Python, of a program that is not known to be any faster

# Functions
SEARCHED_BY_COUNTING = 32  # up to this many elements, comparing with each is quicker than a binary search
SWITCHING_EDGES = 1024  # of a search whose jumps get derivatives inside a solver
ISIN_BY_PAIRS = 16  # with up to this many on either side, `isin` compares every pair and does not sort
UNROLLED_FILTER_TAPS = 64
COMPARED_FILTER_WIDTH = 32  # up to this width, an extremum filter compares all of a window at once
UNROLLED_POLYNOMIAL_TERMS = 32
UNROLLED_SWAPS = 4
UNFOLDED_IN_NUMPY = 1 << 22  # NumPy unfolds about this many window elements at a time

# Derivatives
JACOBIAN_BYTES = 128 << 20  # of one intermediate value for all directions; past this, they are taken in chunks
TAPE_BYTES = 256 << 20  # bytes that one loop may keep for its reverse
NARROW_WINDOW = 4  # a window is narrow if its array is at least this many times larger
CLEANED_IN_ADVANCE = 4096  # elements; a larger operand of a product is cleaned only once a NaN has come out
UNROLLED_POOLING_TAPS = 64
UNROLLED_OVERLAPS = 27  # how many windows may cover one element

# Passes
SPECULATED_ELEMENTS = 512  # elements that a branch may compute in vain
BROADCAST_REPEATS = 4  # work is moved before a broadcast that makes this many copies...
BROADCAST_ELEMENTS = 4096  # ...and this many elements; below, another kernel costs more than it saves
CONCATENATED_PARTS = 64  # of a concatenation that takes in others
FORWARDED_ELEMENTS = 256  # elements
UNROLLED_CONVOLUTION_TAPS = 128
UNFOLDED_ELEMENTS = 1 << 23  # elements in one product; further taps go into the next
JOINED_ELEMENTS = 256  # larger neighbours are written one by one, which is quicker than choosing per element
VECTORISED_SCALARS = 16
HOISTED_BYTES = 256 << 20  # bytes that may be kept for the length of one loop
HOISTED_TRIPS = 1 << 16  # of a loop that is moved, as it then runs even where the one around it has no trips
MOST_LANES = 1 << 26
STACKED_WINDOW = 16  # overlapping windows up to this wide are read as shifted slices
GATHERED_WINDOW = 32
FISSION_MATRIX = 1024  # elements; a smaller one is as quick to multiply inside the loop
TEMPORARY_BYTES = 16 << 20  # what one temporary may always take
TEMPORARY_FACTOR = 2  # or this many times the largest array that the loop touches
BUSY_TRIP = 1 << 15  # elements; a trip with this much work loses nothing to the loop, and stays in the cache

# XLA on the CPU
SHORT_LAST_AXIS = 8
REORDERED_ELEMENTS = 4096  # elements; above this, the transpositions at the edges cost more than they save
LARGE_PRODUCT = 1 << 26  # multiplications, beside which a call into Python is nothing
MATRIX_DOMINANCE = (
    4  # how many times larger than the other factor and the result a matrix is, if reading it is the cost
)
SHARED_MATRIX = 1 << 20  # bytes, from which a copy of an ndarray costs more than the call
MATRIX_BY_VECTOR = 2 << 20  # bytes, from which BLAS multiplies by one vector faster, call and all
STREAMED_MATRIX = 16 << 20  # bytes, from which BLAS reads a matrix once at least as fast as XLA
SMALL_PRODUCT = 4096  # multiplications
SHORTEST_PRODUCT_ROW = 16  # elements
ONE_THREAD_WORK = 1 << 15  # multiplications or elements, up to which sharing the work out costs more than it saves
LARGE_REDUCTION = 1 << 16  # elements
REDUCTION_PARTS = 8
SHORTEST_REDUCTION_PART = 64
SMALLEST_SHARED_VALUE = 1024  # elements
SPARED_OPERATIONS = 20  # operations per element that storing must spare
PARTIAL_SUM_BYTES = 64  # of the partial sums of one row
SHORTEST_SUMMED_ROW = 48
SHORTEST_KEPT_ROW = 4
SLICES_PER_TRIP = 8  # slices that are added to the sums at once
STORED_ELEMENTS = 64  # elements of an array
SMALL_PART = 4  # a part of an array that is this many times smaller is cheaper to store than the array is to copy
SPLIT_COMPLEX_ELEMENTS = 16  # elements
LARGE_BROADCAST = 1 << 15  # elements, from which even a scalar is worth a kernel of its own
SMALL_UPDATE = 16  # an array is this many times larger than an update that is worth computing on its own
LOOP_WORK = 1 << 15
PROGRAM_WORK = 1 << 12
PROGRAM_NODES = 16  # a shorter program is a kernel or two anyway

# XLA on a GPU
UNCHECKED_TRIPS = 1 << 20  # of a loop that goes on after an error

# Native kernels
NATIVE_UNROLLED = 4  # elements that are stored without a loop
NATIVE_STACK_ARRAY = 1024  # bytes
NATIVE_STACK = 1 << 16  # bytes of all arrays on the stack
NATIVE_REPEATED_COST = 4  # additions per element that are rather made again than stored
NATIVE_OUTLINED_BLOCKS = 300  # A function with more has its loops over arrays as functions of their own.
NATIVE_OUTLINED_TRIPS = 16_000  # of the shortest of those loops, times the blocks: a call slows a short loop down
NATIVE_BLOCKS = 2000  # LLVM's time grows with their square, so a function with more brings its kernel fewer passes.
NATIVE_FUSED_COST = 150  # additions per element in one formula
NATIVE_PRODUCT = 1 << 14  # multiplications, from which BLAS multiplies two matrices faster, call and all
NATIVE_MATRIX = 16  # rows of a matrix that is factored or solved without LAPACK
NATIVE_SINGLE_FUNCTION = 1024  # elements, from which NumPy computes `exp` and its kin in single precision
NATIVE_NODES = 6000  # LLVM takes too long over a larger graph
NATIVE_SORT = 48  # elements of a row that is sorted by counting, for each one, those before it
SHARED_WORK = 1 << 16  # additions in a thread's part of a nest of loops
SHARED_NANOSECONDS = 100_000  # of a loop whose trips threads share
TASK_STACK = 1 << 18  # bytes of the temporaries of one such trip
UNWATCHED_WORK = 1 << 26  # additions in a loop that does not look for Ctrl-C
UNWATCHED_XLA_WORK = 1 << 32  # The same under XLA, where looking costs more.
COPIED_FOR_UNDO = 1 << 16  # bytes; of larger arrays a run that may be abandoned logs the elements that it changes

# Crossing between Python and a program
PACKED_BYTES = 4096  # arrays up to this size travel packed
MOST_PATCHES = 32
GROUPED_WRITES = 6  # of one dtype
SHARED_BYTES = 1 << 18  # from this size on, a copy or fresh pages cost more than avoiding them

# What is kept
POOL_BYTES = 1 << 30  # idle memory kept for reuse
POOL_KINDS = 256  # shapes and dtypes, so that ever new ones do not fill it with small buffers
PROGRAMS_KEPT = 256  # launchers kept per function; the least recently used go first
EAGER_SECONDS_IN_NUMPY = 0.1  # for one kind of operation on the CPU, before it gets a program
EAGER_PROGRAMS_KEPT = 1024  # kinds of call; the least recently used go first
SHARED_CACHES = 1024  # pairs of code and transformation; the least recently used go first
RECORD_BYTES = 1 << 26  # past this, entries move to a temporary file

# XLA's compiler fails or crashes from these sizes on.
XLA_ARRAY_BYTES = 1 << 56
XLA_SORTED_LENGTH = 1 << 33
