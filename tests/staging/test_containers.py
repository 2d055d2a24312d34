"""Lists, deques, heaps, dictionaries and sets that change with the data."""

import bisect
import collections
import heapq
import random
import sys
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
from chosen_device import stand_in
from oracle import assert_matches
from processes import output_of, start_script

import numhlo

pytestmark = pytest.mark.engine("native")
RNG = np.random.default_rng(0)
INTS, FLOATS = RNG.integers(0, 12, 60), RNG.normal(size=60)
LINKS = [RNG.integers(0, 50, RNG.integers(0, 5)).tolist() for _ in range(50)]
Edge = collections.namedtuple("Edge", "cost target")


def monotone_stack(x):
    stack, spans = [], []
    for i in range(len(x)):
        while stack and x[stack[-1]] <= x[i]:
            stack.pop()
        spans.append(i - stack[-1] if stack else None)
        stack.append(i)
    return spans, stack, np.array(stack)


def edits(x):
    items = [0]
    for value in x:
        if value % 5 == 0:
            items.insert(value - 4, value)
        elif value in items:
            items.remove(value)
        elif value > 8 and len(items) > 3:
            items[1:3] = [items.pop(0), 2.5, items.count(2.5)]
        else:
            items += [value, int(value)]
    del items[::7]
    return items, items[::-2], items[2:-2] + [1], items * 2, items.index(items[3]), items == items[:], items < items[1:]


def sorts(x):
    pairs = [(value % 3, float(k)) for k, value in enumerate(x) if value]
    by_key = sorted(pairs, key=lambda pair: pair[0], reverse=True)
    pairs.sort()
    pairs.reverse()
    return pairs, by_key, max(pairs), min(pairs, key=lambda pair: pair[1]), heapq.nsmallest(3, pairs)


def window(x):
    recent, both, totals = deque(maxlen=4), deque([1]), []
    for value in x:
        recent.append(value)
        totals.append(sum(recent))
        both.appendleft(value) if value % 2 else both.append(both.popleft())
        both.rotate(value - 5)
    return recent, both, totals, both[3]


def heap_order(x):
    heap, out = [(5, "start"), (2, "start"), (9, "end")], []
    heapq.heapify(heap)
    for value in x:
        if value < 7:
            heapq.heappush(heap, (value, "end" if value % 2 else "begin"))
        elif value < 9 and heap:
            out.append(heapq.heappop(heap))
        elif heap:
            out.append(heapq.heapreplace(heap, (3, "again")) if value % 2 else heapq.heappushpop(heap, (4, "end")))
    return heap, out


def longest_rise(x):
    tails, ordered = [], []
    for value in x:
        at = bisect.bisect_left(tails, value)
        if at == len(tails):
            tails.append(value)
        else:
            tails[at] = value
        bisect.insort(ordered, value)
    return tails, ordered


def groups(x):
    members, counts, nested = defaultdict(list), Counter(), defaultdict(lambda: defaultdict(int))
    for k, value in enumerate(x):
        members[value % 4].append(k)
        counts[value] += 1
        nested[value % 2][value] += k
    return members, counts, counts.most_common(4), {key: dict(inner) for key, inner in nested.items()}


def removals(x):
    table = dict.fromkeys(range(3), 0.5)
    for k, value in enumerate(x):
        if value in table and k % 3:
            del table[value]
        elif k % 11 == 0 and table:
            table.popitem()
        else:
            table[value] = table.get(value, 0) + table.setdefault(k % 5, k)
    return table, list(table), list(table.values()), table.pop(99, None), table == table.copy()


def equal_keys(x):
    table = {1: 0, (0, 2.0): 0}
    for value in x:
        table[value / 2] = table[int(value) % 2 == 1] = table[0, value] = value
    return list(table.items())


def sets(x):
    seen, twice = set(), {3}
    for value in x[:14]:
        (twice if value in seen else seen).add(value)
        seen.discard(value - 6)
    return sorted(seen | twice), sorted(seen - twice), len(seen & twice), max(seen), seen <= twice, seen ^ twice


def aliases(x):
    rows = [[] for _ in range(3)]
    rows.append(rows[0])
    for value in x:
        rows[value % 4].append(value)
    return rows, rows[0] is rows[3], rows[1] is rows[2]


def queue_in_a_for_loop(x):
    order = [0]
    for node in order:
        if x[node] > 2 and len(order) < 40:
            order.extend((len(order), len(order) + 1))
    return order


def ragged(x):
    parts = []
    for k in range(len(x) - 12):
        if x[k] % 2:
            parts.insert(0, x[k : k + x[k]] * 1.5)
    return parts, np.concatenate(parts), sum(part.sum() for part in parts)


def paths(x):
    heap, found = [Edge(0.0, [0])], []
    while heap and len(found) < 20:
        cost, path = heapq.heappop(heap)
        found.append(path)
        for step in (1, 2):
            heapq.heappush(heap, Edge(cost + np.sqrt(x[len(path)] + step * np.pi + len(found)), path + [step]))
    return found


def table_of_lists(x):
    table = [[0] * (len(x) + 1) for _ in range(len(x) + 1)]
    for i in range(len(x)):
        for j in range(len(x)):
            table[i + 1][j + 1] = table[i][j] + 1 if x[i] == x[-j] else max(table[i][j + 1], table[i + 1][j])
    return table[-1][-1], np.array(table)


PROGRAMS = [monotone_stack, edits, sorts, window, heap_order, longest_rise, groups, removals, equal_keys, sets]
PROGRAMS += [aliases, queue_in_a_for_loop, ragged, paths, table_of_lists]


@pytest.mark.parametrize("function", PROGRAMS)
def test_contents_order_and_types_are_pythons(function):
    compiled = numhlo.compile(function, strict=True)
    for x in (INTS, INTS[::-1].copy(), np.sort(INTS)[::-1].copy()):
        want, got = function(x), compiled(x)
        if function is groups:
            assert got[0].default_factory is list
        assert repr(got) == repr(want) or (function is sets and got == want)


def test_one_list_stays_one_object():
    rows, *_ = numhlo.compile(aliases, strict=True)(INTS)
    assert rows[0] is rows[3] and rows[0] is not rows[1]


def sampler(x, rng):
    chain = []
    for _ in range(200):
        new = x + rng.normal(size=2)
        if rng.random() < 0.3:
            x = new
        chain.append(x)
    return chain, x, np.array(chain)


def test_a_chain_holds_the_same_array_again():
    compiled = assert_matches(
        sampler, *[lambda seed=seed: (np.zeros(2), np.random.default_rng(seed)) for seed in (0, 1)]
    )
    assert len(list(compiled.lower(np.zeros(2), RNG).graph.walk())) < 400


def search(links, seen, order, costs):
    pending = deque([0])
    while pending:
        for other in links[node := pending.popleft()]:
            if other not in seen:
                seen.add(other)
                pending.append(other)
                order.append(other)
                costs[other] = costs.get(node, 0) + 1.5
                links[other].reverse()
    return order, links[1]


@pytest.mark.parametrize("make", [list, lambda rows: dict(enumerate(rows))])
def test_changes_reach_the_callers_containers(make):
    def arguments():
        return make([row[:] for row in LINKS[1:] + [[1, 2, 3]]][::-1]), {7}, [None], {0: 1, 60: 2.0}

    want, got = arguments(), arguments()
    rows = [got[0][k] for k in range(50)]
    search(*want)
    order, second = numhlo.compile(search, strict=True)(*got)
    assert repr(got) == repr(want) and len(order) > 5
    assert order is got[2] and second is rows[1] and all(got[0][k] is rows[k] for k in range(50))


def drain(values, count):
    for _ in range(count):
        if values.pop() > 100:
            values.append(-1)


def test_other_items_get_another_program():
    assert_matches(
        drain, ([1, 200, 3] * 30, 40), ([0.5, 300.0] * 30, 40), ([1, 2.5, True] * 30, 40), ([1, 200] * 9, 40)
    )


def looks_up(x, wanted):
    table = {}
    for k, value in enumerate(x):
        table[value, 1] = k
    return table[wanted, 1]


def test_a_key_error_names_the_key():
    with pytest.raises(KeyError) as caught:
        numhlo.compile(looks_up, strict=True)(INTS, 77)
    assert caught.value.args == ((77, 1),)


def catches(x):
    stack, misses = [], 0
    for value in x:
        try:
            stack.append(value) if value < 4 else stack.pop()
            stack[value % 3] += 1
        except IndexError:
            misses += 1
    return stack, misses


def test_errors_can_be_caught():
    assert_matches(catches, (INTS,))


def over_a_set(x):
    return [value for value in set(x * 1000) if value]


def grows_while_read(x):
    table = {value: 0 for value in x if value}
    for key in table:
        table[key + 100] = 1


def sorts_nan(x):
    return sorted([value if value > 0 else np.nan for value in x if value < 1])


def writes_to_an_item(x):
    rows, row = [], np.zeros(2)
    for value in x:
        if value > 3:
            rows.insert(0, row)
        row += 1
    return rows


@pytest.mark.parametrize(
    ("function", "x"), [(over_a_set, INTS), (grows_while_read, INTS), (sorts_nan, FLOATS), (writes_to_an_item, INTS)]
)
def test_what_only_python_knows_is_left_to_it(function, x):
    with pytest.warns(numhlo.FallbackWarning):
        assert_matches(function, (x,), strict=False)


def shuffles(x):
    random.seed(3)
    items = [value for value in x if value > 4]
    items.pop(random.randrange(len(items)))
    random.shuffle(items)
    print(items)
    return items, random.choice(items), np.random.ranf() < 1, np.random.sample(2).shape


def test_draws_and_output(capsys):
    assert_matches(shuffles, (INTS,))
    plain, compiled = capsys.readouterr().out.splitlines()
    assert plain == compiled


def visits_cheapest_first(weights):
    heap, total, scale = [], 0.0, 1.0
    for k in range(len(weights)):
        heapq.heappush(heap, (weights[k], k))
    while heap:
        scale = scale * np.cos(weights[heapq.heappop(heap)[1]])
        total += scale
    return total


def test_a_derivative_where_containers_only_steer():
    x, step = FLOATS[:9], 1e-6 * np.eye(9)
    slopes = [(visits_cheapest_first(x + h) - visits_cheapest_first(x - h)) / 2e-6 for h in step]
    np.testing.assert_allclose(numhlo.grad(visits_cheapest_first)(x), slopes, rtol=1e-6)
    np.testing.assert_allclose(numhlo.jvp(visits_cheapest_first, (x,), (np.ones(9),))[1], sum(slopes), rtol=1e-6)


def test_a_derivative_never_passes_through_one_unnoticed():
    with pytest.raises(numhlo.TraceError, match="derivative cannot pass through a container"):
        numhlo.grad(lambda x: longest_rise(x)[0][0])(FLOATS)


def test_other_devices_and_files_name_the_line(tmp_path):
    needs = r"(?s)only a kernel on the CPU.*stack, spans = \[\], \[\]"
    with pytest.raises(numhlo.TraceError, match=needs):
        numhlo.compile(monotone_stack, strict=True, device=stand_in())(INTS)
    with pytest.raises(numhlo.TraceError, match=needs):
        numhlo.compile(monotone_stack).lower(INTS).stablehlo  # noqa: B018
    with pytest.raises(numhlo.TraceError, match=needs):
        numhlo.export(monotone_stack, tmp_path / "stack", INTS)


MEMORY = """
import resource

@numhlo.compile(strict=True)
def churn(x, trips):
    row, table = [0], {}
    for k in range(trips):
        row = [k] * 100 + row[: x[k % 3]]
        table[k % 7] = [row]
    return table[6][0][-1] // int(x[0])

@numhlo.compile(strict=True)
def hoard(x):
    items = [1]
    while x[0]:
        items += items
    return len(items)

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

x = np.array([3, 200, 150])
for trips in (10, 11, 12):
    churn(x, trips)
before = peak()
assert churn(x, 1_000_000) == churn.__wrapped__(x, 1_000_000)
for call in range(100_000):
    try:
        churn(x * (call % 2), 10)
    except ZeroDivisionError:
        pass
assert peak() - before < 40, peak() - before
hoard(x * 0)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (300 << 20), resource.RLIM_INFINITY))
try:
    hoard(x)
except MemoryError:
    print("refused", churn(x, 10))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_memory_stays_flat_and_running_out_is_an_error(tmp_path):
    assert output_of(start_script(tmp_path / "memory.py", MEMORY)).startswith("refused")


def least_recent(x):
    cache, evicted = {}, []
    for k, value in enumerate(x):
        cache[value] = cache.pop(value, 0) + 1
        if len(cache) > 5:
            evicted.append(cache.popitem() if k % 4 == 0 else (oldest := next(iter(cache)), cache.pop(oldest)))
    return list(cache.items()), evicted


def states(x):
    state, seen = [0, 0, 0], {}
    for value in x:
        state[value % 3] ^= 1
        seen[tuple(state)] = value
    return list(seen.items())


def short_and_uncertain(x):
    stack = []
    for value in x[:20]:
        stack.append(int(value)) if value > 3 or not stack else stack.pop()
    return stack


def adds_an_array(x):
    items = [1, 2, 3]
    items += x[:3]
    return items


@pytest.mark.parametrize("function", [least_recent, states, short_and_uncertain, adds_an_array])
def test_more_everyday_uses(function):
    compiled = assert_matches(function, (INTS,), (INTS[::-1].copy(),))
    assert len(list(compiled.lower(INTS).graph.walk())) < 2000


def oldest_row(x):
    pending = deque()
    for k in range(len(x) - 1):
        if x[k] > 2:
            pending.append(x[k : k + 2])
    return pending.popleft()


def growing_tuples(x):
    pending = deque([(0,)])
    while len(path := pending.popleft()) < x[0]:
        pending.append((*path, 1))
    return path


def resized_by_a_recursion(x):
    found = []

    def go(level):
        found.append(level)
        return sum(go(level + 1) + k if other == level < 14 else k for k, other in enumerate(found))

    return go(x[0] // 99)


@pytest.mark.parametrize("function", [oldest_row, growing_tuples, resized_by_a_recursion])
def test_views_and_unbounded_forms_fall_back(function):
    with pytest.warns(numhlo.FallbackWarning):
        assert_matches(function, (INTS,), strict=False)
