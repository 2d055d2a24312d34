"""Generator functions. The loop over one is turned inside out: each `yield` runs the loop's body."""

from __future__ import annotations

from collections.abc import Callable

from numhlo.staging.control.branches import branch, holds, substitute
from numhlo.staging.language import iteration
from numhlo.staging.values.frames import CONTINUE, NORMAL, RETURN, Frame
from numhlo.staging.values.structure import Staged
from numhlo.tracer.state import Slot, current_trace, refusal


def make(frame: Frame, run: Callable[[], Staged]) -> iteration.GeneratorValue:
    if frame.scope and frame.scope.catches:  # it would catch the errors of the loop's body
        raise refusal(f"The generator `{frame.title}` has a `try` or `with` block.", "Have it return a list.")

    def push(status: Slot, visit: Callable[[Staged], None]) -> None:
        frame.consumer = status, visit
        run()

    return iteration.GeneratorValue(push)


def hand_over(frame: Frame, item: Staged) -> None:
    """`yield item`. If the loop's body leaves the loop, the generator returns."""
    assert frame.consumer is not None
    (status, visit), trace = frame.consumer, current_trace()
    location = trace.location
    status.set(NORMAL)
    visit(item)
    trace.location = location
    status.set(substitute(status.value, {CONTINUE: NORMAL}))
    branch(holds(status.value, lambda x: x is not NORMAL), lambda: frame.status.set(RETURN))
