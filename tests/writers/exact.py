"""Programs of the operations that must give NumPy's bits: `+ - * /`, `sqrt`, comparisons and casts."""

import numpy as np

from writers.base import Writer

FLOATS = ("float64", "float64", "float32", "float32", "float16")
# NumPy's own casts to uint32 differ between the body of an array and its last few elements, if they are out of range.
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int64", "uint64")
LARGE = 70_001  # elements, beyond which XLA uses several threads and its library kernels


class Exact(Writer):
    """The same formulas run on whole arrays, or on single elements in a loop."""

    def __init__(self, seed):
        super().__init__(seed)
        self.dtype, self.form = self.pick(*FLOATS), self.pick("arrays", "arrays", "arrays", "elements", "recurrence")
        self.size = self.pick(1, 7, 67, 1500, *[LARGE] * 2 * (self.form == "arrays"))
        self.names = ["a", "b", "c"]

    def arguments(self, variant):
        rng, info = np.random.default_rng([self.seed, variant]), np.finfo(self.dtype)
        edges = np.array([0, -0.0, 1, -1, np.nan, np.inf, -np.inf, info.max, info.tiny, info.smallest_subnormal])
        scales = np.array([1, 1, 1, 1, 300, info.tiny, info.tiny / 50, np.sqrt(info.tiny), info.max / 8, 3e9, 1e19])
        with np.errstate(all="ignore"):
            values = rng.normal(size=(3, self.size)) * rng.choice(scales, self.size if variant else (3, self.size))
            values = np.where(rng.random(values.shape) < 0.1, rng.choice(edges, values.shape), values)
            values[1:] = np.where(rng.random((2, self.size)) < 0.3, values[0], values[1:])
            return (*values.astype(self.dtype), float(rng.normal()))

    def operand(self):
        return self.pick(*self.names, *self.names, "k", "0.1", "2", "3", "0.5", "0.0", "-0.0", "1e-40", "1e-310")

    def formula(self, depth):
        if not depth:
            return self.pick(*self.names)
        x = self.formula(depth - 1)
        y = self.pick(self.operand, lambda: self.formula(depth - 1), x)
        u, v = self.pick((x, y), (y, x))
        return self.pick(
            *[lambda: f"({u} {self.pick('+', '-', '*', '*', '/')} {v})"] * 6,
            *[lambda: f"({u} * {self.pick(*self.names)} {self.pick('+', '-')} {self.pick(*self.names)} * {v})"] * 2,
            f"np.sqrt({x})",
            f"(-{x})",
            f"abs({x})",
            lambda: f"{x}.astype(np.{self.pick(*FLOATS)})",
            lambda: f"{x}.astype(np.{self.pick(*INTEGERS)}).astype(np.{self.pick(*FLOATS)})",
            lambda: f"({u} {self.pick('<', '<=', '==', '!=')} {v}).astype(np.{self.dtype})",
        )

    def source(self):
        lines = []
        for index in range(self.random.randint(2, 4)):
            lines.append(f"v{index} = {self.formula(self.random.randint(1, 3))}")
            self.names.append(f"v{index}")
        results = self.names[3:]
        if self.form == "arrays":
            x, y = self.pick(*results), self.pick(*self.names)
            moved = f"np.where({y} > 0, {x}, {y}) + {y}", f"{x}[::-1] - {y}", f"{x}.astype(np.{self.pick(*INTEGERS)})"
            counted = f"np.cumsum({x})", f"({x} < {y}).sum()", f"np.concatenate([{x}, {y}]) + k"
            body = [*lines, f"return {', '.join(results)}, {self.pick(*moved, *counted)}"]
            return "def f(a, b, c, k):\n" + "".join(f"    {line}\n" for line in body)
        lines = ["a, b, c = x[i], y[i], z[i]", *lines, *(f"out[{j}, i] = {name}" for j, name in enumerate(results))]
        lines += [f"x[(i + 1) % len(x)] += {results[-1]} * b"] * (self.form == "recurrence")
        body = [f"out = np.zeros(({len(results)}, len(x)))", "for i in range(len(x)):", *(f"    {x}" for x in lines)]
        return "def f(x, y, z, k):\n" + "".join(f"    {line}\n" for line in [*body, "return out"])
