"""A trace, with what the interpreter adds to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numhlo import thresholds
from numhlo.errors import TraceError
from numhlo.ir import Node, Type, Value
from numhlo.ir.dtypes import INT64
from numhlo.ir.marks import Versions
from numhlo.staging.values.objects import Unsettled, publish
from numhlo.staging.values.outside import Outside, Span
from numhlo.staging.values.promotion import Containers, Lessons
from numhlo.tracer.state import Capacity, Experience, Slot, Trace, current_trace, now, refusal
from numhlo.tracer.terms import Term

TOO_LONG = "It takes so many small steps, as a recursion or an unrolled loop does, that compiling it would take long."
BARELY_USED = "Each call would read all of a container, which takes longer than Python takes for the work."


class Staging(Trace):
    def __init__(
        self, experience: Experience, checks: bool, spans: list[Span], cautious: bool, lessons: Lessons
    ) -> None:
        super().__init__(experience, checks)
        self.containers = Containers(lessons)
        self.outside = Outside(self, spans, lessons.sites)
        self.recursions: list[Any] = []  # those that are being traced
        self.callees: list[tuple[Any, int]] = []  # the functions being run, each with the depth of its region
        self.reentries = 0
        self.chosen_package = ""  # the library of the function being compiled, whose code is then traced too
        # Two shortcuts avoid recompiling or unrolling: a branch on scalar inputs is compiled both ways, and a list
        # grows in buffers. If a trace that took one is refused, a cautious one guards on the branch and unrolls.
        self.cautious = cautious
        self.has_stacked, self._compilations = False, 0
        self.versions: dict[Node, Versions] = {}  # by loop
        self.is_reading_ahead = False  # of a loop that may have ended
        self.depth = 0  # of calls
        self.namespace: dict[str, Any] = {}  # the globals of the user's running function

        self.counters: dict[Value, int | None] = {}  # of the loops being rolled, with their numbers of trips
        self.carried_before: dict[object, list[Slot]] = {}
        self.must_unroll: dict[object, TraceError] = {}
        self.statements = self.unrolled_nodes = 0
        self.unrolled_copies = 1  # of the present line, by the loops being unrolled around it
        self.scattered_items = 0  # of lists of numbers, that run-time indices have had to visit one by one
        self.forms: list[Any] = []  # of the lists that grow

        self.handled: list[type[BaseException]] = []  # the classes that the enclosing `try` blocks catch
        self.advanced_in_doubt: list[Any] = []  # iterators that gave an item in such a block, maybe after its error
        self.shared_objects: dict[Term, int] = {}  # The caller's objects that callbacks use, each with its position.

        self.final_checks: list[Callable[[], None]] = []  # each may refuse the finished trace

        self.derivative_order = 0  # how many derivatives enclose the code being traced
        self.open_rules: list[object] = []  # the functions whose custom derivative rules are being traced
        self.mapped_since: list[int] = []  # when each call of `vmap` that encloses it began
        self.streams: set[Slot] = set()  # the states of the generators that the examples of a `vmap` share

    def launch_id(self) -> Value:
        if self.run_id is None:
            self.run_id = self.graph.add_param(Type((), INT64), "<run>")
        return self.run_id

    def arena(self) -> Value:
        """The parameter that receives the address of the run's arena."""
        if self.derivative_order:  # The reverse of a loop gets what was read from a log.
            self.launch_id()
        if self.containers.arena is None:
            self.containers.arena = self.graph.add_param(Type((), INT64), "<arena>")
        return self.containers.arena

    def is_small(self) -> bool:
        return self.elements <= thresholds.SMALL_ARRAYS * self.emitted

    def prefer_arena(self, sites: set[Any], reason: TraceError) -> None:
        """To unrolling at length, unless XLA should run the program or a derivative may pass through the items."""
        has_arrays = any(hasattr(cell.origin, "device") for cell in self.outside.cells)
        if self.is_small() and not (self.derivative_order or self.mapped_since or has_arrays):
            self.containers.prefer_arena(sites, reason)

    def work(self) -> int:
        """The size of the trace so far. Arithmetic on the call's Python numbers emits nothing, but counts too."""
        return self.emitted + len(self.guards.steps) + self.statements

    def count_call(self) -> None:
        super().count_call()
        self.require_short()

    def count_compilation(self) -> None:
        self._compilations += 1
        if self.reentries:
            self.prefer_arena(self.containers.suspects, refusal("This recursion depends on the data."))
        self.require_short()

    def require_short(self, forecast: int = 0) -> None:
        """A long trace of small operations takes far longer to compile than Python takes to run it."""
        work = max(self.work(), forecast)
        if self.elastic.keys and work > 8 * self.experience.history.work + 2000:  # as in a recursion on the size
            raise refusal("This trace is far longer than one for exact sizes.")
        is_optional = self.experience.may_fall_back and not self.derivative_order and not self.mapped_since
        limit = min(thresholds.SMALL_TRACE_WORK, 5 * self.experience.unroll_limit)
        is_repetitive = max(forecast, 4 * self.unrolled_nodes) > limit or self.reentries or self._compilations
        if (self.carried_before or self.trip_limits) and not is_repetitive:
            limit *= thresholds.TRACE_WORK // thresholds.SMALL_TRACE_WORK  # Nested loops are traced many times over.
        if work + self._compilations * thresholds.COMPILATION_WORK > limit and self.is_small() and is_optional:
            raise refusal(TOO_LONG, "Write it as a loop over arrays, or ask for `strict=True` and wait.")

    def give_ups(self) -> int:
        return len({site.location for site in self.sites if site.beyond_program and not site.capacity})

    def way_round(self, message: str) -> Capacity | None:
        """A derivative or `vmap` has no Python to go on in. In an unrolled loop the numbers may be Python's own."""
        if self.cautious or not self.trip_limits or not (self.derivative_order or self.mapped_since):
            return None
        setbacks = self.experience.capacities.setdefault((self.call_stack(), message), Capacity(0))
        self.guards.watch(setbacks, "size")
        if setbacks.size:
            self.took_shortcut = True
            raise Unsettled(f"At run time, {message}.")
        return setbacks

    def store(self, slot: Slot, value: object) -> None:
        if slot.visible:
            publish(value)
        super().store(slot, value)

    @contextmanager
    def undone_on(self, *signals: type[Exception]) -> Iterator[None]:
        """If the block raises one of `signals`, it leaves no write and no node behind."""
        location, callers, sites, nodes = self.location, len(self.callers), len(self.sites), len(self.region.nodes)
        began = now()
        with self.recording() as before:
            try:
                yield
            except signals:
                for slot, old in before.items():
                    slot.value = old
                self.location, self.callers[callers:], self.sites[sites:] = location, [], []
                self.rewind(nodes)
                for slots in self.carried_before.values():
                    slots[:] = [slot for slot in slots if slot.born < began]
                raise


def current_staging() -> Staging:
    trace = current_trace()
    assert isinstance(trace, Staging)
    return trace
