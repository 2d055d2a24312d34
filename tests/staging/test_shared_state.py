"""What a program keeps by value must not show: state shared with `host_call`, listed arrays, and causes."""

import dataclasses
import pickle
import types

import numpy as np
import pytest
from oracle import assert_close, assert_matches

import numhlo
from numhlo import host_call

COUNT = 0


@dataclasses.dataclass
class Trainer:
    weights: np.ndarray
    rate: float = 1.0
    steps: int = 0
    notes: list = dataclasses.field(default_factory=list)

    def note_steps(self):
        self.notes.append(self.steps)

    def note_weights(self):
        self.notes.append(self.total)

    def note_everything(self):
        self.notes.append(float(pickle.loads(pickle.dumps(self)).weights[0]))

    def decay(self):
        self.rate /= 2

    def decay_by_alias(self):
        halve(self, "unused")

    def clip(self):
        np.minimum(self.weights, 1.5, out=self.weights)

    def clip_by_position(self):
        np.abs(self.weights - 1.5, self.weights)

    def shrink(self):
        for each in [self.weights]:
            each *= 0.5

    def note_call(self):
        if self.weights is not None:
            self.notes.append(len(self.notes) + len(self.weights) + self.weights.size + self.rate)

    @property
    def total(self):
        return float(self.weights.sum())


def halve(trainer, _):
    same = trainer
    same.rate = same.rate / 2


def train(trainer, hook):
    for _ in range(50):
        trainer.weights += trainer.rate
        trainer.steps += 1
        host_call(hook, None)


def trained(function, name):
    trainer = Trainer(np.zeros(2))
    function(trainer, getattr(trainer, name))
    return trainer


@pytest.mark.parametrize(
    "name",
    ["note_steps", "note_weights", "note_everything", "decay", "decay_by_alias", "clip", "clip_by_position", "shrink"],
)
def test_a_host_call_that_shares_changing_state_falls_back(name):
    with pytest.warns(numhlo.FallbackWarning, match="host_call"):
        assert_close(trained(train, name), trained(numhlo.compile(train), name))


def test_a_host_call_with_state_of_its_own_compiles():
    assert_close(trained(train, "note_call"), trained(numhlo.compile(train, strict=True), "note_call"))


def test_globals_and_closures_are_shared_too():
    seen, limit = [], 0

    def look():
        nonlocal limit
        seen.append(COUNT)
        limit += 1

    def counts():
        global COUNT
        for k in range(3):
            COUNT = k
            host_call(look, None)

    def reads():
        host_call(look, None)
        return limit

    with pytest.warns(numhlo.FallbackWarning, match="reads `COUNT`"):
        numhlo.compile(counts)()
    assert seen == [0, 1, 2]
    with pytest.warns(numhlo.FallbackWarning, match="changes `limit`"):
        assert numhlo.compile(reads)() == 4


def test_a_host_call_writes_to_the_callers_own_containers():
    def f(x, history, table, state):
        for k in range(3):
            host_call(history.append, None, k)
            host_call(lambda value: history.append(len(history)), None, k)
            host_call(lambda: table.fill(7), None)
            host_call(lambda value: state.log.append(value.sum()), None, x + k)

    def arguments():
        return np.ones(2), [], np.zeros(2), types.SimpleNamespace(log=[])

    compiled = numhlo.compile(f, strict=True)
    f(*(want := arguments()))
    compiled(*(got := arguments()))
    assert_close(want, got)


def test_a_host_call_that_changes_a_local_falls_back():
    def f(x):
        seen = []
        host_call(seen.append, None, x)
        return len(seen)

    def g(x):
        calls = 0

        def count():
            nonlocal calls
            calls += 1

        host_call(count, None)
        return calls

    for function in (f, g):
        with pytest.warns(numhlo.FallbackWarning, match="host_call"):
            assert numhlo.compile(function)(1.0) == 1


@pytest.mark.parametrize("put", [np.asarray, numhlo.to_device])
def test_an_appended_array_keeps_its_identity(put):
    def f(x, holder):
        path, best = [], x
        for k in range(100):
            x = x + 1
            path.append((k, x))
            if k == 60:
                best = x
        holder.last = x
        return x, best, x + 0, path[3][1], path

    holder = types.SimpleNamespace()
    x, best, equal, early, path = numhlo.compile(f, strict=True)(put(np.zeros(2)), holder)
    assert x is path[-1][1] is holder.last
    assert best is path[60][1]
    assert early is path[3][1]
    assert equal is not x


def test_an_array_in_two_lists_is_one_object():
    def f(x):
        every, some, copies = [], [], []
        for k in range(100):
            x = x + 1
            every.append(x)
            copies.append(x.copy())
            if k % 10 == 0:
                some.append((k, x))
        return every, some, copies

    every, some, copies = numhlo.compile(f, strict=True)(np.zeros(2))
    assert [every[k] is x for k, x in some] == [True] * 10
    assert not any(a is b for a, b in zip(every, copies, strict=True))


def test_raise_from_sets_the_cause():
    def lookup(x, k):
        try:
            if k == 8:
                raise ValueError("eight") from None
            if k == 9:
                raise ValueError("nine") from KeyError
            return x[k]
        except IndexError as error:
            raise ValueError(f"no item {k}") from error

    def f(x, keys):
        total = 0.0
        for k in keys:
            try:
                total += lookup(x, k)
            except ValueError:
                x[0] += 1
                raise
        return total

    compiled = numhlo.compile(f, strict=True)
    for key, cause in ((5, IndexError), (8, type(None)), (9, KeyError)):
        with pytest.raises(ValueError, match=r"no item|eight|nine") as caught:
            compiled(np.zeros(3), np.array([1, key, 6]))
        assert type(caught.value.__cause__) is cause
    assert_matches(f, (np.ones(3), np.array([1, 2, 0])))


def test_an_exception_of_a_host_call_can_be_kept():
    def refuse():
        raise OSError("gone")

    def f():
        try:
            host_call(refuse, None)
        except OSError as error:
            return error

    def g():
        try:
            host_call(refuse, None)
        except OSError as error:
            raise KeyError("lost") from error

    with pytest.warns(numhlo.FallbackWarning):
        assert numhlo.compile(f)().args == ("gone",)
    with pytest.raises(KeyError) as caught:
        numhlo.compile(g)()
    assert caught.value.__cause__.args == ("gone",)


class Scheduled(Trainer):
    def decay(self):
        super().decay()


def test_a_host_call_is_followed_through_super():
    plain, compiled = Scheduled(np.zeros(2)), Scheduled(np.zeros(2))
    train(plain, plain.decay)
    with pytest.warns(numhlo.FallbackWarning, match="`decay`"):
        numhlo.compile(train)(compiled, compiled.decay)
    assert_close(plain, compiled)


def test_an_array_that_is_only_copied_counts_as_read():
    def f(trainer):
        host_call(trainer.shrink, None)
        return trainer.weights.copy()

    with pytest.warns(numhlo.FallbackWarning):
        assert numhlo.compile(f)(Trainer(np.ones(2))).tolist() == [0.5, 0.5]


def test_a_returned_array_is_the_item_itself_and_not_a_copy_of_it():
    def f(x):
        copies, history, pairs = [], [], []
        for _ in range(100):
            x = x * 0.99
            copies.append(x.copy())
            history.append(x)
            pairs.append((x.copy(), x))
        return x, copies, history, pairs

    assert_matches(f, (np.ones(2),))


def test_an_array_that_is_appended_twice_is_one_object():
    def f(x):
        history = []
        for _ in range(40):
            x = x * 0.99
            history.append(x)
            history.append(x)
        return history

    assert_matches(f, (np.ones(2),))
