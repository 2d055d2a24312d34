"""Nests of scalar loops: with independent trips, accumulations and products, and with dependences that look alike."""

import numpy as np

from writers.base import Writer

VECTORS, MATRICES = ("x", "y", "z"), ("A", "B", "C")


class Nests(Writer):
    """`order` holds positions, some repeated, and `n` is a limit that is known only at run time."""

    DTYPES = ("float64", "float64", "float64", "int64")
    RESULT = "s, t"

    def __init__(self, seed):
        super().__init__(seed)
        self.size, self.dtype = self.pick(5, 6, 9, 18), self.pick(*self.DTYPES)
        self.counters, self.has_temporary = [], False
        self.stays_inside = self.random.random() < 0.6  # the counters leave room for a shift

    def index(self):
        if not self.counters or self.random.random() < 0.08:
            return self.pick("0", "2", "-1", "n - 1")
        i, j = self.pick(*self.counters), self.pick(*self.counters)
        if self.random.random() < 0.65:
            return i
        above = f"{i} + 1" if self.stays_inside or self.random.random() < 0.1 else i
        rare = self.pick(f"{i} // 2", f"order[{i}]", f"({i} + {j}) % N", f"{i} - {j}", f"2 * {i} % N")
        return self.pick(f"{i} - 1", f"{i} - 1", above, above, f"N - 1 - {i}", rare)

    def element(self):
        if len(self.counters) > 1 and self.random.random() < 0.4:
            return f"{self.pick(*MATRICES)}[{', '.join(self.random.sample(self.counters, 2))}]"
        return self.pick(
            lambda: f"{self.pick(*VECTORS)}[{self.index()}]",
            lambda: f"{self.pick(*MATRICES)}[{self.index()}, {self.index()}]",
        )

    def line(self):
        return self.pick(
            lambda: self.pick(*VECTORS),
            lambda: f"{self.pick(*MATRICES)}[{self.index()}]",
            lambda: f"{self.pick(*MATRICES)}[:, {self.index()}]",
        )

    def part(self):
        return self.pick(":", "1:", lambda: f":{self.pick('n', *self.counters)}", lambda: f"{self.index()}:")

    def term(self):
        part, names = self.part(), ["s", "t", *["w"] * 3 * self.has_temporary, *self.counters[-1:]]
        return self.pick(
            self.element,
            self.element,
            lambda: f"{self.element()} * {self.element()}",
            lambda: f"{self.element()} * {self.element()}",
            lambda: f"({self.element()} {self.pick('+', '-')} {self.element()})",
            lambda: f"{self.pick(*names)} * {self.element()}",
            lambda: f"{'np.sin' if self.dtype == 'float64' else 'abs'}({self.element()})",
            lambda: self.pick(f"{self.line()}[{part}] @ {self.line()}[{part}]", f"{self.line()}[{part}].sum()"),
        )

    def condition(self):
        return self.pick(
            lambda: f"{self.element()} {self.pick('<', '>')} 0.137",
            lambda: f"{self.pick(*self.counters)} {self.pick('<', '<=', '!=', '==', '>')} {self.index()}",
            lambda: f"{self.pick(*self.counters)} % 2",
        )

    def assignment(self):
        target, scalar, part = self.element(), self.pick("s", "t"), self.part()
        return self.pick(
            lambda: f"{target} = {self.term()}",
            lambda: f"{target} = {self.term()}",
            lambda: f"{target} {self.pick('+=', '+=', '-=')} {self.term()}",
            lambda: f"{target} {self.pick('+=', '+=', '*=')} {self.term()}",
            lambda: f"{scalar} {self.pick('+=', '+=', '-=', '=', '*=')} {self.term()}",
            lambda: self.pick(*(f"{x} = {self.pick('max', 'min')}({x}, {self.term()})" for x in (target, scalar))),
            lambda: f"{self.line()}[{part}] {self.pick('=', '+=')} {self.element()} * {self.line()}[{part}]",
        )

    def statement(self):
        chance = self.random.random()
        if chance < 0.15:
            lines = [f"if {self.condition()}:", f"    {self.pick(*[self.assignment] * 6, 'continue', 'break')}"]
            return lines + self.pick([], [], ["else:", f"    {self.assignment()}"])
        if chance < 0.25:
            first, self.has_temporary = f"w = {self.term()}", True
            return [first, self.assignment()]
        return [self.assignment()]

    def limits(self):
        low, high = ("1", "N - 1") if self.stays_inside else ("0", "N")
        outer = [f"{low}, {i}" for i in self.counters] + [f"{i}{self.pick('', ' + 1')}, {high}" for i in self.counters]
        rare = self.pick(f"{low}, n", f"{high} - 1, {low} - 1, -1", f"{low}, {high}, 2", f"n, {high}", "1, 3")
        return self.pick(*[f"{low}, {high}"] * 4, rare, rare, *outer[-2:])

    def product(self):
        """The inside of a product of matrices, or of something that differs from one in a single index."""
        i, j, k = self.random.sample(self.counters, 3)
        c, a, b = self.random.sample(MATRICES, 3) if self.random.random() < 0.8 else self.random.choices(MATRICES, k=3)
        left = self.pick(f"{i}, {k}", f"{k}, {i}", f"{i}, {self.index()}")
        return [f"{c}[{i}, {j}] {self.pick('+=', '-=')} {self.pick('', '', 't * ')}{a}[{left}] * {b}[{k}, {j}]"]

    def nest(self, depth):
        head, had_temporary = f"for {'ijk'[len(self.counters)]} in range({self.limits()}):", self.has_temporary
        self.counters.append("ijk"[len(self.counters)])
        if len(self.counters) == 3 and self.random.random() < 0.6:
            body = self.product()
        elif depth == 1:
            body = self.statement() + self.pick([], [], self.statement)
        else:
            body = self.pick([], [], self.statement) + self.nest(depth - 1) + self.pick([], [], self.statement)
        self.counters.pop()
        self.has_temporary = had_temporary
        return [head, *("    " + line for line in body)]

    def source(self):
        lines = ["N, s, t = len(x), x[0], y[1]", *self.nest(self.pick(1, 1, 2, 2, 2, 3)), f"return {self.RESULT}"]
        return "def f(x, y, z, A, B, C, order, n):\n" + "".join(f"    {line}\n" for line in lines)

    def arguments(self, variant):
        rng, size = np.random.default_rng([self.seed, variant]), self.size
        arrays = [rng.uniform(-0.6, 0.6, shape) for shape in [size] * 3 + [(size, size)] * 3]
        arrays = [(9 * x).astype(self.dtype) if self.dtype == "int64" else x for x in arrays]
        return *arrays, rng.integers(size, size=size), rng.integers(size - 1)

    def calls(self):
        def spoilt():
            """An element that no trip reads must not reach the result."""
            arguments = self.arguments(2)
            arguments[self.seed % 7 % 6].flat[self.seed % 3 - 1] = np.nan
            return arguments

        return super().calls() + [spoilt] * (self.dtype == "float64")


class SmoothNests(Nests):
    DTYPES = ("float64",)
    RESULT = "s - 2 * t + x @ y + np.sin(z).sum() + (np.sin(A) + B * C.T).sum()"
    calls = Writer.calls
