"""Straight-line programs of slices, pads, updates, transposes, gathers and products, for the rules that merge them."""

import numpy as np

from writers.base import Writer

LARGEST = 6000  # elements


class Arrays(Writer):
    """Each line is tried in NumPy as it is written, and kept if it works. All numbers are whole."""

    def __init__(self, seed):
        super().__init__(seed)
        self.size, self.dtype = self.pick(3, 4, 5, 17), self.pick("float64", "float64", "int64")
        self.values = dict(zip(("a", "b", "c", "k"), self.arguments(0), strict=True))
        self.names = ["a", "b", "c"]

    def arguments(self, variant):
        rng, n = np.random.default_rng([self.seed, variant]), self.size
        arrays = (rng.integers(-4, 5, shape).astype(self.dtype) for shape in (n, (n, n + 1), (n + 1, n, n)))
        return *arrays, rng.integers(-1, 4) if variant else np.int64(1)

    def name(self):
        return self.pick(self.names[-1], self.names[-1], self.pick(*self.names))

    def position(self, size):
        low, high = sorted(self.random.choices(range(size + 1), k=2))
        steps = self.pick("", "", "", ":2")
        spaced = f"np.arange({self.random.randint(1, size)}){self.pick('', ' * 2', '[::-1]', ' + k % 2', '[:, None]')}"
        moving = self.pick("k", "k % 2", "k % 2 + 1", "k % 2:k % 2 + 2")
        return self.pick(":", ":", "::-1", f"{low}:{high + 1}{steps}", f"{low}:", str(low), moving, spaced, "[k]")

    def key(self, name):
        shape = self.values[name].shape
        return ", ".join(self.position(size) for size in shape[: self.random.randint(1, len(shape))])

    def expression(self):
        x, y = self.name(), self.pick(*self.names)
        shape = self.values[x].shape
        axis, order = self.random.randrange(len(shape)), tuple(self.random.sample(range(len(shape)), len(shape)))
        longer = (*shape[:axis], self.pick(1, 3, 20), *shape[axis:])
        widths = [tuple(self.random.choices(range(3), k=2)) for _ in shape]
        return self.pick(
            *[f"{x}[{self.key(x)}].copy()"] * 4,
            f"{x}.transpose({order}).copy()",
            f"np.broadcast_to(np.expand_dims({x}, {axis}), {longer}).copy()",
            self.pick(f"np.expand_dims({x}, {axis}).copy()", f"{x}.flatten()", f"{x}.squeeze().copy()"),
            f"np.pad({x}, {widths}, constant_values={self.pick(0, 0, 2)})",
            f"np.{self.pick('concatenate', 'stack')}([{x}, {self.pick(x, y, f'-{x}')}], {axis})",
            f"np.full({shape}, {self.pick(0, 1, 'k')}, a.dtype)",
            self.pick(f"{x} + -{y}", f"{x} * {y} % 5", f"np.where({x} > 0, {x}, {y})", f"2 - {x}"),
            f"{x}.{self.pick('sum', 'max')}({axis})",
            f"np.tensordot({x} % 3, {y}, ({axis}, {self.pick(0, -1)})){self.pick('', '.T')}",
            self.pick(f"{x} @ {y}.T", f"{y}.T @ {x}", f"({x} @ {x}.mT).mT", f"np.ones_like({x}.mT) @ {x}"),
        )

    def line(self):
        if self.random.random() < 0.6:
            return f"v{len(self.names)} = {self.expression()}"
        x, y = self.name(), self.pick(*self.names)
        key, value = self.key(x), self.pick("3", "k", f"{y}.flat[1]", f"{y}[{self.key(y)}]")
        return self.pick(
            f"{x}[{key}] {self.pick('=', '=', '+=')} {self.pick(value, f'{x}[{key}]', f'1 - {x}[{key}]')}",
            "; ".join(f"{x}[{i}] = {value} + {i}" for i in self.pick((0, 1, 2), (2, 1), (1, 0, 1), ("k", 0, "k"))),
            f"{x}[{key}] = {value}; {x}[{key}] += {x}[{self.key(x)}].sum()",
        )

    def accepts(self, line):
        values = {name: value.copy() for name, value in self.values.items()}
        try:
            exec(line, {"np": np}, values)
        except (ValueError, IndexError, TypeError, MemoryError):
            return False
        arrays = [value for name, value in values.items() if name != "k"]
        if not all(x.ndim in range(1, 5) and 0 < x.size <= LARGEST and np.abs(x).max() < 1e6 for x in arrays):
            return False
        self.values, self.names = values, [name for name in values if name != "k"]
        return True

    def source(self):
        lines, count = [], self.random.randint(4, 9)
        while len(lines) < count:
            lines += filter(self.accepts, [self.line()])
        lines.append(f"return {self.names[-1]}, {self.pick(*self.names)}")
        return "def f(a, b, c, k):\n" + "".join(f"    {line}\n" for line in lines)


class Sizes(Arrays):
    """The same programs, called with five sizes. At most of them some line raises, or selects nothing."""

    def calls(self):
        def of_size(n):
            rng = np.random.default_rng([self.seed, n])
            arrays = (rng.integers(-4, 5, shape).astype(self.dtype) for shape in (n, (n, n + 1), (n + 1, n, n)))
            return *arrays, np.int64(1)

        return [lambda n=n: of_size(n) for n in (self.size + 1, self.size, 0, self.size + 2, 1)]
