"""Seeded random programs, compared with plain execution. `python tests/random_programs.py FIRST COUNT` runs many.

A seed fixes the program, its mode, which passes are switched off, and whether its tiny arrays count as large. Each
worker is a process of its own, so one that aborts or hangs costs a single seed.
"""

import argparse
import collections
import contextlib
import linecache
import multiprocessing
import os
import random
import signal
import sys
import traceback
from multiprocessing.connection import wait
from unittest import mock

import numpy as np
from low_thresholds import low_thresholds
from oracle import assert_close, assert_matches, outcome
from stretching import stretching
from writers.arrays import Arrays, Sizes
from writers.containers import Containers
from writers.exact import Exact
from writers.nests import Nests, SmoothNests
from writers.statements import Aliases, Draws, Layouts, Smooth, Statements

import numhlo
from numhlo import passes, trees

SLACK = 1e4  # for real numbers, whose sums may be reordered and then fed back
LARGE = 1e3  # beyond this, a program has amplified its rounding errors too
STEP = 1e-6
LANES = 3
ENGINES = ("native", "xla")
SECONDS = 120  # for one program
SEEDS_PER_WORKER = 250  # XLA does not give back all that it compiles


class Inconclusive(Exception):
    """The plain function is too steep, or has a kink, at these arguments."""


def _require_moderate(result):
    leaves = [leaf for _, leaf in trees.leaves(result) if np.asarray(leaf).dtype.kind == "f"]
    if any((np.abs(leaf) > LARGE).any() for leaf in leaves):
        raise Inconclusive


def same_results(function, calls):
    assert_matches(function, *calls)


def same_bits(function, calls, **options):
    """Only the sign and payload of a NaN are left open."""
    compiled = numhlo.compile(function, strict=True, **options)
    for call in calls:
        want, got = (outcome(f, call()) for f in (function, compiled))
        assert_close(want, got)
        for (path, a), (_, b) in zip(trees.leaves(want), trees.leaves(got), strict=True):
            if isinstance(a, np.ndarray) and a.dtype.kind == "f":
                differs = ((a != b) | (np.signbit(a) != np.signbit(b))) & ~np.isnan(a)
                assert not differs.any(), f"{path}: {b[differs][:3]}, not {a[differs][:3]}"


def close_results(function, calls):
    for call in calls:
        plain = outcome(function, call())
        _require_moderate([plain.get("result", 0), plain["arguments"]])
    assert_matches(function, *calls, slack=SLACK)


def _slope(function, call, directions):
    """The derivative along `directions`, if the differences on both sides of the point agree on it."""
    values = []
    for step in (-STEP, 0, STEP):
        moved = [x + step * directions[i] if i in directions else x for i, x in enumerate(call())]
        values.append(outcome(function, moved).get("result", np.nan))
    left, right = np.diff(values) / STEP
    if not abs(left - right) < 1e-3 * (1 + abs(left)) < LARGE:
        raise Inconclusive
    return (left + right) / 2, abs(left - right)


def same_gradients(function, calls):
    positions = tuple(i for i, x in enumerate(calls[0]()) if x.dtype.kind == "f")
    derivative, rng = numhlo.value_and_grad(function, positions), np.random.default_rng(0)
    for call in calls:
        want, got = outcome(function, call()), outcome(derivative, call())
        assert want.get("raised") == got.get("raised"), f"{got}, not {want}"
        _require_moderate([want.get("result", 0), want["arguments"]])
        assert_close(want["arguments"], got["arguments"], SLACK)
        if "result" in want:
            value, gradients = got["result"]
            assert_close(want["result"], value, SLACK)
            for position, gradient in zip(positions, gradients, strict=True):
                direction = rng.uniform(-1, 1, gradient.shape)
                slope, doubt = _slope(function, call, {position: direction})
                found = np.sum(gradient * direction)
                assert abs(found - slope) < doubt + 1e-5 * (1 + abs(slope)), (
                    f"argument {position}: {found}, not {slope}"
                )


def same_as_a_loop(function, calls):
    """The last argument, an integer, is batched in about half of the programs."""
    is_shared = bool(calls[0]()[-1] % 2)

    def batch():
        lanes = [calls[lane % len(calls)]() for lane in range(LANES)]
        *arrays, last = (np.stack(column) for column in zip(*lanes, strict=True))
        arrays[0][-1] *= -0.7
        return *arrays, last[0] if is_shared else last

    def loop(*arguments):
        *arrays, last = arguments
        return np.stack([function(*(x[i] for x in arrays), last if is_shared else last[i]) for i in range(LANES)])

    axes = (0,) * (len(batch()) - 1) + (None if is_shared else 0,)
    want, got = outcome(loop, batch()), outcome(numhlo.vmap(function, axes), batch())
    assert want.get("raised") == got.get("raised"), f"{got}, not {want}"
    if "result" in want:
        _require_moderate([want["result"], want["arguments"]])
        assert_close(want, got, SLACK)


def same_at_five_sizes(function, calls):
    """The sizes after the first get an elastic program, if the function allows one."""
    with stretching(exact_sizes=1):
        assert_matches(function, *calls, slack=SLACK)


def _spelled(outcome):
    """The text shows order and types, and the numbers say which containers are one object."""
    pending, numbers = [outcome.get("result"), outcome["arguments"]], {}
    for value in pending:
        if isinstance(value, (tuple, list, dict, collections.deque)):
            pending += value.values() if isinstance(value, dict) else value
    identities = [numbers.setdefault(id(x), len(numbers)) for x in pending if isinstance(x, (list, dict))]
    return repr(outcome), identities


def same_containers(function, calls):
    compiled = numhlo.compile(function, strict=True)
    for call in calls:
        want, got = (_spelled(outcome(f, call())) for f in (function, compiled))
        assert want == got, f"\n{want}\n{got}"


def stretched(check):
    def with_padding(function, calls):
        with stretching():
            check(function, calls)

    return with_padding


MODES = {
    "sizes": (Sizes, same_at_five_sizes),
    "sizes-grad": (Smooth, stretched(same_gradients)),
    "sizes-vmap": (Smooth, stretched(same_as_a_loop)),
    "sizes-nests": (Nests, stretched(close_results)),
    "sizes-statements": (Statements, stretched(same_results)),
    "statements": (Statements, same_results),
    "aliases": (Aliases, same_results),
    "layouts": (Layouts, same_results),
    "draws": (Draws, same_results),
    "containers": (Containers, same_containers),
    "arrays": (Arrays, same_results),
    "exact": (Exact, same_bits),
    "nests": (Nests, close_results),
    "grad": (Smooth, same_gradients),
    "grad-nests": (SmoothNests, same_gradients),
    "vmap": (Smooth, same_as_a_loop),
    "vmap-nests": (SmoothNests, same_as_a_loop),
}
_ROTA = [*MODES, *["statements", "nests"] * 3, "aliases", "layouts", "arrays", "arrays"]


def mode_of(seed):
    return _ROTA[seed % len(_ROTA)]


def switched_off(seed):
    """Nothing for most seeds, and otherwise everything, or a random part of it."""
    rng = random.Random(f"switches {seed}")
    return rng.choice([[], [], [], [], ["all"], [name for name in passes.switches() if rng.random() < 0.3]])


def build(seed, mode):
    """The function for a seed, its text, and makers of arguments for it."""
    writer = MODES[mode][0](seed)
    text, file = writer.source(), f"<random program {mode} {seed}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    namespace = {"np": np}
    exec(compile(text, file, "exec"), namespace)
    return namespace["f"], text, writer.calls()


def verdict(seed, mode="statements", off=(), as_large=False, engines=ENGINES):
    """One of "same", "inconclusive", "refused" and "different", with the details. Each engine meets NumPy."""
    off = passes.switches() if "all" in off else off
    for engine in ENGINES[:1] if mode == "containers" else engines:
        kind, details = _verdict(seed, mode, [*off, *(other for other in ENGINES if other != engine)], as_large)
        if kind != "same":
            return kind, details and f"{engine}: {details}"
    return "same", ""


def _verdict(seed, mode, off, as_large):
    function, text, calls = build(seed, mode)
    try:
        with (
            passes.disabled(*off),
            mock.patch.dict(os.environ, NUMHLO_DISABLE_PASSES=""),
            low_thresholds() if as_large else contextlib.nullcontext(),
        ):
            MODES[mode][1](function, calls)
    except Inconclusive:
        return "inconclusive", ""
    except numhlo.TraceError as error:
        kind = "refused" if getattr(error, "internal", None) is None else "different"
        return kind, f"{error.cause} (line {error.stack[-1].line if error.stack else '?'})\n{text}"
    except AssertionError as error:
        return "different", f"{str(error)[:3000] or traceback.format_exc(-3)}\n{text}"
    except Exception:
        return "different", f"{traceback.format_exc(-3)}\n{text}"
    return "same", ""


def _work(tasks, connection):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for task in tasks:
        signal.alarm(SECONDS)
        connection.send(verdict(*task))


def verdicts(tasks, jobs):
    """Yields each task with its verdict, which is "crashed" if its process died."""
    share = min(SEEDS_PER_WORKER, -(-len(tasks) // jobs))
    waiting = collections.deque(tasks[start : start + share] for start in range(0, len(tasks), share))
    context, running = multiprocessing.get_context("spawn"), {}
    while waiting or running:
        while waiting and len(running) < jobs:
            (ours, theirs), batch = context.Pipe(duplex=False), waiting.popleft()
            process = context.Process(target=_work, args=(batch, theirs), daemon=True)
            process.start()
            theirs.close()
            running[ours] = process, collections.deque(batch)
        for connection in wait(running):
            process, left = running[connection]
            try:
                found = connection.recv()
            except EOFError:
                process.join()
                del running[connection]
                if not left:
                    continue
                found = "crashed", f"exit status {process.exitcode}"
                waiting.extendleft([list(left)[1:]] * (len(left) > 1))
            yield left.popleft(), found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--mode", choices=MODES, help="one mode for all seeds")
    parser.add_argument("--off", nargs="*", help="the passes to switch off for all seeds: none, names, or 'all'")
    parser.add_argument("--as-large", action=argparse.BooleanOptionalAction, help="lower the thresholds of size")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ["NUMHLO_CACHE"] = "off"  # no program comes twice
    tasks = [
        (
            seed,
            options.mode or mode_of(seed),
            switched_off(seed) if options.off is None else options.off,
            seed % 2 == 1 if options.as_large is None else options.as_large,
            options.engines,
        )
        for seed in range(options.first, options.first + options.count)
    ]
    counts, totals = collections.defaultdict(collections.Counter), collections.Counter()
    with contextlib.suppress(KeyboardInterrupt):  # an interrupted run still gives its summary
        for (seed, mode, off, as_large, _), (kind, details) in verdicts(tasks, options.jobs):
            counts[mode][kind] += 1
            totals[kind] += 1
            if details:
                print(
                    f"{kind}: {seed} 1 --mode {mode} {'--as-large ' * as_large}--off {' '.join(off)}\n{details}",
                    flush=True,
                )
            if totals.total() % 500 == 0:
                print(dict(totals), flush=True)
    for mode, found in (*sorted(counts.items()), ("all", totals)):
        print(f"{mode:12}", ", ".join(f"{count} {kind}" for kind, count in found.most_common()))
    return bool(totals["different"] or totals["crashed"] or totals.total() < len(tasks))


if __name__ == "__main__":
    sys.exit(main())
