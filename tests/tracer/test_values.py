import numpy as np
import pytest
from graph_evaluator import run_graph

from numhlo.ir import Type, ops
from numhlo.tracer.concrete import NeedsConcrete
from numhlo.tracer.state import OUTSIDE, Experience, Pending, Slot, Trace, check
from numhlo.tracer.values import as_array, concrete, new_array


@pytest.fixture
def trace():
    with Trace(Experience()) as made:
        yield made


def test_a_tentative_write_is_undone_and_reported(trace):
    slot = Slot("old", OUTSIDE)
    with trace.tentatively() as written:
        with trace.recording() as before:
            slot.set("new")
        assert slot.get() == "new" and before == {slot: "old"}
    assert slot.get() == "old" and written == {slot: "new"}


def test_a_write_after_a_check_counts_only_if_the_check_passes(trace):
    seen, local = Slot("old", OUTSIDE, catchable=True), Slot("old", OUTSIDE)
    check(trace.graph.add_param(Type((), np.dtype(bool))), ValueError, "bad")
    seen.set("new")
    local.set("new")
    assert type(seen.value) is Pending and (seen.get(), seen.value.old, local.value) == ("new", "old", "new")


def test_views_share_a_cell_and_track_numpys_strides(trace):
    plain = np.arange(24.0).reshape(2, 3, 4)
    traced = as_array(plain)
    for each in (plain, traced):
        view = each.transpose(2, 0, 1)[::-2, 1]
        view += 100
    assert view.cell is traced.cell
    assert view.layout == tuple(stride // 8 for stride in plain.transpose(2, 0, 1)[::-2, 1].strides)
    assert traced.T.reshaped((24,)).cell is not traced.cell
    np.testing.assert_array_equal(concrete(traced), plain)


def test_padding_is_filled_and_never_concrete(trace):
    length = trace.graph.add_param(Type((), np.dtype(np.int64)), "n")
    array = new_array(ops.constant(np.arange(1, 5)), (length,))
    with pytest.raises(NeedsConcrete, match="`n`"):
        concrete(array)
    trace.graph.results = [array.filled(0)]
    assert run_graph(trace.graph, np.asarray(2))[0].tolist() == [1, 2, 0, 0]
