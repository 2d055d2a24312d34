"""Programs that mix nested loops, branches, early exits, views, writes, dtypes and errors."""

import functools
import random

import numpy as np
from fenced import laid_out

from writers.base import Writer

SIZE = 4
DTYPES = ("float64", "float64", "float32", "int64", "int32", "int16")


class Statements(Writer):
    """Writes `f(a, b, m, k, box)`. `a`, `b`, `u` and `v` name vectors, `m` is a matrix, and `s` and `t` are scalars.

    All numbers stay whole and small, so rounding never decides a branch.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.counters = []
        self.loops = 0
        self.budget = self.random.randint(3, 7)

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

    def calls(self):
        first, second = self.pick(*DTYPES), self.pick(*DTYPES)
        k, overlaps = self.random.randrange(SIZE), self.random.random() < 0.1

        def arguments(variant):
            rng = np.random.default_rng([self.seed, variant])
            a, b, x = (rng.integers(-4, 5, SIZE).astype(dtype) for dtype in (first, second, first))
            m = rng.integers(-4, 5, (SIZE, SIZE)).astype(first)
            return m[2] if overlaps else a, b, m, k, {"x": x, "n": float(rng.integers(3))}

        return [lambda: arguments(0), lambda: arguments(1)]


class Aliases(Statements):
    """Names that a branch or loop binds to one of several arrays, and then writes through them and reads of all."""

    def choice(self):
        name, condition = self.pick("u", "v"), self.pick("a[0] > b[1]", "m[1, 2] > 0", "b[k] < 1", self.condition)
        return self.pick(
            [f"{name} = {self.view()} if {condition} else {self.pick(self.view, self.vector)}"],
            [f"if {condition}:", f"    {name} = {self.view()}"],
            [f"if {condition}:", f"    {self.pick('u, v = v, u', 'u, a = a, u', 'u, v = b, m[0]')}"],
            [f"if {condition}:", f"    box['x'] = {self.view()}"],
            ["for j in range(int(b[0]) % 3):", f"    u, v = v, {self.pick('u', self.view)}"],
        )

    def write(self):
        target = self.pick("u", "v", "u", "v", "u[::-1]", "box['x']", self.view)
        return self.pick(
            lambda: f"{target}[{self.index()}] {self.pick('=', '+=')} {self.view()}[{self.index()}] % 5 + 1",
            lambda: f"{target}[{self.part()}] {self.pick('=', '-=')} {self.small()}",
            lambda: f"{target}[:] = {self.vector()} % 7",
            lambda: f"{target}[[0, k]] = {self.small()}",
            lambda: f"{target}[{self.view()} > 0] += 1",
        )

    def statement(self, depth):
        if self.random.random() < 0.4:
            return super().statement(depth)
        self.budget -= 2
        read = f"s += {self.view()}[{self.index()}]"
        return [*self.choice(), self.write(), *self.pick([read], [self.write(), read], [])]


class Smooth(Statements):
    """Real numbers in, one number out. No test is a tie, so the result is smooth near almost every input."""

    LOSS = "np.sin(u + 2 * v[::-1]).sum() + a @ b + 0.3 * s - 0.7 * t + np.cos(m).sum() + box['x'][1] * box['n']"

    def index(self):
        counters = [lambda: self.pick(*self.counters) + self.pick("", "", " - 1")] * 4 * bool(self.counters)
        constant = str(self.random.randrange(-SIZE, SIZE))
        return self.pick(constant, constant, "k", lambda: f"int({self.name()}[0] > 0.13) * 2", *counters)

    def vector(self):
        return self.pick(
            self.view,
            lambda: f"({self.view()} {self.pick('+', '-')} {self.pick(self.view, self.scalar)})",
            lambda: f"np.tanh({self.view()} * {self.pick(self.view, self.scalar)})",
            lambda: f"np.where({self.view()} > 0.13, {self.view()}, {self.scalar()})",
            lambda: f"np.maximum({self.view()}, {self.scalar()} + 0.13)",
            lambda: f"{self.view()}[[{', '.join(self.index() for _ in range(SIZE))}]]",
            lambda: f"np.sin(m @ {self.view()})",
        )

    def scalar(self):
        return self.pick(
            "s",
            "t",
            "box['n']",
            lambda: f"{self.view()}[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
            lambda: f"{self.view()}[{self.part()}].sum()",
            lambda: f"{self.view()}.max()",
            lambda: f"np.sin({self.scalar()} {self.pick('+', '*')} {self.scalar()})",
            lambda: f"{self.pick('min', 'max')}({self.scalar()}, np.float64(0.29))",
        )

    def condition(self):
        return self.pick(
            lambda: f"{self.scalar()} {self.pick('<', '>')} {self.scalar()} + 0.0731",
            lambda: f"({self.view()} > 0.517).any()",
            lambda: f"{self.index()} < {self.index()}",
        )

    def simple(self):
        part, name = self.part(), self.name()
        return self.pick(
            lambda: f"{self.pick('u', 'v')} = {self.vector()}",
            lambda: f"{self.pick('s', 't')} {self.pick('=', '+=', '-=')} {self.scalar()}",
            lambda: f"{self.view()}[{self.index()}] {self.pick('=', '+=', '*=')} np.cos({self.scalar()})",
            lambda: f"{self.view()}[:] = {self.vector()} / 2",
            lambda: f"{self.view()}[{part}] = np.sin({self.view()}[{part}])",
            lambda: f"{name}[{name} > 0.13] *= 0.5",
            lambda: self.pick("u, v = v, u", "s, t = t, s", lambda: f"box['n'] = {self.scalar()}"),
        )

    def exit(self):
        return self.pick(f"return {self.LOSS}", *["break", "continue"] * bool(self.loops))

    def leave(self, depth):
        return [f"if {self.condition()}:", f"    {self.exit()}"]

    def source(self):
        start = f"    u, v, s, t, box = {self.pick('a', 'a + 1', 'm[1]')}, b.copy(), b[0], a[0], dict(x=a * b, n=b[1])"
        return "\n".join(["def f(a, b, m, k):", start, *self.block(0), f"    return {self.LOSS}", ""])

    def arguments(self, variant):
        rng = np.random.default_rng([self.seed, variant])
        return *(rng.uniform(-1, 1, shape) for shape in (SIZE, SIZE, (SIZE, SIZE))), rng.integers(SIZE)

    calls = Writer.calls


class Layouts(Statements):
    """The arguments have gaps or reversed axes, and lie against pages that may not be touched."""

    def calls(self):
        kinds = [self.random.randrange(6) for _ in range(3)]

        def rearranged(call):
            a, b, m, *rest = call()
            overlaps = a.base is m
            a, b, m = map(laid_out, (a, b, m), kinds)
            return m[:, 2] if overlaps else a, b, m, *rest

        return [functools.partial(rearranged, call) for call in super().calls()]


class Draws(Statements):
    """Scalars may be random, from any of the three kinds of generator in `box`."""

    def scalar(self):
        if self.random.random() < 0.6:
            return super().scalar()
        bound = self.pick("3", "k", "k + 1")
        return self.pick(
            f"box['new'].integers({bound})",
            f"box['new'].integers(-2, {bound}, 3).sum()",
            f"int(box['new'].normal(1, {bound}))",
            f"box['new'].poisson({bound})",
            f"box['old'].randint({bound})",
            "int(box['old'].randn() * 3)",
            f"int(box['old'].exponential({bound}))",
            f"box['python'].randrange({bound})",
            f"int(box['python'].gauss(0, {bound}))",
            "int(box['python'].random() * 5)",
        )

    def calls(self):
        def with_generators(call):
            *arguments, box = call()
            makers = {"new": np.random.default_rng, "old": np.random.RandomState, "python": random.Random}
            return *arguments, box | {name: make(self.seed) for name, make in makers.items()}

        return [functools.partial(with_generators, call) for call in super().calls()]
