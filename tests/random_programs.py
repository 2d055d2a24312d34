"""Seeded random programs, compared with plain execution. `python tests/random_programs.py FIRST COUNT` runs many.

They mix nested loops, branches, early exits, views, writes, dtypes and errors. All their numbers stay whole and small,
so rounding never decides a branch.
"""

import collections
import linecache
import random
import sys

import numpy as np
from oracle import assert_matches

import numhlo

SIZE = 4
DTYPES = ("float64", "float64", "float32", "int64", "int32", "int16")


class Generator:
    """Writes `f(a, b, m, k, box)`. `a`, `b`, `u` and `v` name vectors, `m` is a matrix, and `s` and `t` are scalars."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []
        self.loops = 0
        self.budget = self.random.randint(3, 7)

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def small(self):
        return str(self.random.randint(-3, 4))

    def index(self):
        counters = [lambda: self.pick(*self.counters) + self.pick("", "", "", " - 1", " + 1")] * 4 * bool(self.counters)
        constant = str(self.random.randrange(-SIZE, SIZE))
        return self.pick(constant, constant, "k", lambda: f"int({self.name()}[0]) % {SIZE + 1}", *counters)

    def name(self):
        return self.pick("a", "b", "u", "v")

    def view(self):
        return self.pick(
            self.name,
            self.name,
            lambda: f"{self.name()}[::-1]",
            lambda: f"m[{self.index()}]",
            lambda: f"m[:, {self.index()}]",
            lambda: f"m.T[{self.index()}]",
            lambda: f"m.reshape(-1)[{self.random.randrange(3)}::3][:{SIZE}]",
            "box['x']",
        )

    def vector(self):
        return self.pick(
            self.view,
            self.view,
            lambda: f"({self.view()} {self.pick('+', '-')} {self.pick(self.view, self.scalar)})",
            lambda: f"({self.view()} * {self.small()} % 7)",
            lambda: f"np.where({self.view()} > {self.small()}, {self.view()}, {self.small()})",
            lambda: f"np.maximum({self.view()}, {self.scalar()})",
            lambda: f"{self.view()}.{self.pick('copy()', lambda: f'astype(np.{self.pick(*DTYPES)})')}",
            lambda: f"{self.view()}[[{', '.join(self.index() for _ in range(SIZE))}]]",
            lambda: f"(m @ ({self.view()} % 3) % 5)",
        )

    def part(self):
        return self.pick(lambda: f":{self.index()}", lambda: f"{self.index()}:", "1:3", "::2")

    def scalar(self):
        return self.pick(
            "s",
            "t",
            self.small,
            self.index,
            "box['n']",
            lambda: f"{self.view()}[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
            lambda: f"{self.view()}[{self.part()}].{self.pick('sum', 'sum', 'max')}()",
            lambda: f"({self.scalar()} {self.pick('+', '-')} {self.scalar()})",
            lambda: f"({self.scalar()} {self.pick('//', '%')} {self.pick('2', '3', '-2', 'k')})",
            lambda: f"{self.pick('min', 'max')}({self.scalar()}, {self.small()})",
        )

    def condition(self):
        def comparison():
            return f"{self.scalar()} {self.pick('<', '>', '>=', '==', '!=')} {self.pick(self.small, self.scalar)}"

        return self.pick(
            comparison,
            comparison,
            comparison,
            lambda: f"{comparison()} {self.pick('and', 'or', 'and not')} {comparison()}",
            lambda: f"({self.view()} > {self.small()}).{self.pick('any', 'all')}()",
            lambda: f"{self.name()} is {self.name()}",
        )

    def simple(self):
        part, name, mask = self.part(), self.name(), self.small()
        return self.pick(
            lambda: f"{self.pick('u', 'v')} = {self.vector()}",
            lambda: f"{self.pick('u', 'v')} = {self.vector()}",
            lambda: f"{self.pick('s', 't')} {self.pick('=', '+=', '-=')} {self.scalar()}",
            lambda: f"{self.pick('s', 't')} {self.pick('=', '+=', '-=')} {self.scalar()}",
            lambda: f"{self.view()}[{self.index()}] {self.pick('=', '+=')} {self.scalar()} % 9",
            lambda: f"{self.view()}[{self.pick(':', '...')}] = {self.vector()} % 11",
            lambda: f"{self.view()}[{part}] = {self.view()}[{part}] - 1",
            lambda: f"{name} {self.pick('+=', '-=')} {self.pick(self.small, f'{name}[::-1] % 3')}",
            lambda: f"{name}[{name} > {mask}] = {self.pick(self.small, f'{name}[{name} > {mask}] // 2')}",
            lambda: self.pick("u, v = v, u", "a, b = b, a", "s, t = t, s", "u, v, b = v, b, u"),
            lambda: self.pick(lambda: f"box['x'] = {self.vector()}", lambda: f"box['n'] = {self.scalar()}"),
        )

    def exit(self):
        jumps = ["break", "continue", "break"] if self.loops else []
        return self.pick(lambda: f"return {self.pick(self.scalar, self.vector)}", "raise KeyError(s)", *jumps)

    def block(self, depth):
        lines = self.statement(depth)
        while self.budget > 0 and (depth == 0 or self.random.random() < 0.5):
            lines += self.statement(depth)
        return ["    " + line for line in lines]

    def statement(self, depth):
        self.budget -= 1
        if depth >= 3 or self.budget < 0 or self.random.random() < 0.4:
            return [self.simple()]
        return self.random.choice(
            [*[self.branch, self.counted] * 3, self.leave, self.leave, self.repeated, self.guarded]
        )(depth + 1)

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *self.block(depth)]
        return lines + (["else:", *self.block(depth)] if self.random.random() < 0.4 else [])

    def leave(self, depth):
        return self.pick(
            [f"if {self.condition()}:", f"    {self.exit()}"],
            [f"if {self.condition()}:", f"    {self.exit()}"],
            [f"assert {self.condition()} or s < 2"],
        )

    def loop_body(self, depth, counter):
        self.counters.append(counter)
        self.loops += 1
        lines = self.block(depth)
        self.loops -= 1
        self.counters.pop()
        return lines + (["else:", f"    {self.simple()}"] if self.random.random() < 0.1 else [])

    def counted(self, depth):
        limits = self.pick("3", "4", "1, 4", "3, -1, -1", self.index, lambda: f"{self.index()}, 4")
        return [f"for i{depth} in range({limits}):", *self.loop_body(depth, f"i{depth}")]

    def repeated(self, depth):
        head = [f"w{depth} = -1", f"while w{depth} < 2 and ({self.condition()}):", f"    w{depth} += 1"]
        return head + self.loop_body(depth, f"w{depth}")

    def guarded(self, depth):
        lines = ["try:", *self.block(depth)]
        return lines + [self.pick("except IndexError:", "except Exception:", "finally:"), f"    {self.simple()}"]

    def source(self):
        firsts = self.pick("a", "a + 1", "m[1]"), self.pick("b", "b.copy()"), self.pick("0", "1.0"), "a[0]"
        start = f"    u, v, s, t = {', '.join(firsts)}"
        body = self.block(0)
        kept = ", ".join(self.random.sample(["a", "b", "u", "v", "s", "t"], 3))
        return "\n".join(["def f(a, b, m, k, box):", start, *body, f"    return {kept}", ""])


def build(seed):
    """The function for a seed, its text, and makers of two sets of arguments."""
    generator = Generator(seed)
    text, file = generator.source(), f"<random program {seed}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    namespace = {"np": np}
    exec(compile(text, file, "exec"), namespace)
    first, second = generator.pick(*DTYPES), generator.pick(*DTYPES)
    k, overlaps = generator.random.randrange(SIZE), generator.random.random() < 0.1

    def arguments(variant):
        rng = np.random.default_rng([seed, variant])
        a, b, x = (rng.integers(-4, 5, SIZE).astype(dtype) for dtype in (first, second, first))
        m = rng.integers(-4, 5, (SIZE, SIZE)).astype(first)
        return m[2] if overlaps else a, b, m, k, {"x": x, "n": float(rng.integers(3))}

    return namespace["f"], text, [lambda: arguments(0), lambda: arguments(1)]


def verdict(seed):
    """One of "same", "refused" and "different", with the details."""
    function, text, calls = build(seed)
    try:
        assert_matches(function, *calls)
    except numhlo.TraceError as error:
        return "refused", f"{error.cause} (line {error.stack[-1].line if error.stack else '?'})\n{text}"
    except Exception as error:
        return "different", f"{error}\n{text}"
    return "same", ""


if __name__ == "__main__":
    counts = collections.Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        kind, details = verdict(seed)
        counts[kind] += 1
        if details:
            print(f"seed {seed}: {kind}: {details}", flush=True)
        if counts.total() % 500 == 0:
            print(dict(counts), flush=True)
    print(dict(counts))
    sys.exit(bool(counts["different"]))
