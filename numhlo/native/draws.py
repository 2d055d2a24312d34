"""Code for random draws. It takes the same numbers from the same streams as NumPy and Python do."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

import numpy as np

from numhlo.ir import primitives as p
from numhlo.ir.dtypes import FLOAT64
from numhlo.native import scalars
from numhlo.native.code import RARELY, Code
from numhlo.native.indices import FALSE, TRUE, Word, integer
from numhlo.native.recipes import ON_INTEGERS, WORDS, Recipe

_LARGEST = {"poisson": 1e18, "geometric": 1.0, "binomial": 1.0}  # of the last parameter
_COUNTS = ("poisson", "geometric", "binomial")
_BINOMIAL_CACHE = 256  # bytes, which is more than NumPy's structure takes
_SHIFT = 397  # of a Mersenne Twister


class Real:
    """A float64 with Python's operators, so that a distribution reads as its formula."""

    def __init__(self, code: Code, word: Word) -> None:
        self.code, self.word = code, word

    def apply(self, op: p.Primitive, *others: Real | float) -> Real:
        words = [(x.word,) if isinstance(x, Real) else scalars.literal(x, FLOAT64) for x in others]
        return Real(self.code, scalars.apply(self.code, op, FLOAT64, (self.word,), *words)[0])

    def __add__(self, other: Real | float) -> Real:
        return self.apply(p.add, other)

    def __sub__(self, other: Real | float) -> Real:
        return self.apply(p.sub, other)

    def __mul__(self, other: Real | float) -> Real:
        return self.apply(p.mul, other)

    def __truediv__(self, other: Real | float) -> Real:
        return self.apply(p.div, other)

    def __neg__(self) -> Real:
        return self.apply(p.neg)

    def below(self, other: Real | float) -> Word:
        return self.apply(p.lt, other).word

    def complement(self) -> Real:
        return -self + 1.0


class Drawing:
    """One site. `words` are its arguments, as float64 unless the distribution takes integers."""

    def __init__(self, code: Code, recipe: Recipe, words: list[Word | None]) -> None:
        self.code, self.cls, self.name = code, recipe.draw.cls, recipe.draw.name
        self.words = [word for word in words if word is not None]
        self.reals = [Real(code, word) for word in self.words]
        self.is_valid = TRUE  # If not, the generator itself is called, and raises what it must.
        for real, is_positive in zip(self.reals, recipe.positive, strict=False):
            self._require((-real).below(0.0) if is_positive else TRUE)
            if real.word.type == "double":  # Python's arithmetic on larger ints is exact.
                self._require(real.apply(p.abs_).below(2.0**52 if self.cls is random.Random else math.inf))
        if self.name in _LARGEST:
            self._require(self.reals[-1].below(_LARGEST[self.name]))
        if self.name == "binomial":
            self._require(code.compare("slt", integer(0), self.words[0]))
        elif self.name == "uniform" and self.cls is not random.Random:
            self._require(
                code.both(self.reals[0].below(self.reals[1]), (self.reals[1] - self.reals[0]).below(math.inf))
            )
        elif self.name in ON_INTEGERS:
            self.low, high = self.words if len(self.words) == 2 else (integer(0), self.words[0])
            is_closed = self.cls is random.Random and self.name == "randint"
            self.count = code.binary("add", code.binary("sub", high, self.low), integer(is_closed + 0))
            self._require(code.both(code.compare("sle", self.low, high), code.compare("slt", integer(0), self.count)))

    def _require(self, condition: Word) -> None:
        self.is_valid = self.code.both(self.is_valid, condition)

    def draw(self, state: Word) -> Word:
        if self.cls is random.Random:
            return self._from_python(state)
        if self.cls is np.random.Generator:
            return self._exported(state)
        bits = self.code.get("ptr", state)
        if self.name in ("standard_normal", "randn", "normal", "lognormal"):
            normal = self._polar(state, bits)
            normal = self.reals[0] + self.reals[1] * normal if self.reals else normal
            return (normal.apply(p.exp) if self.name == "lognormal" else normal).word
        if self.name in ("standard_exponential", "exponential"):
            waited = -self._uniform(bits).complement().apply(p.log)
            return (self.reals[0] * waited if self.reals else waited).word
        return self._exported(bits)

    # NumPy

    def _uniform(self, bits: Word) -> Real:
        code = self.code
        state, function = code.get("ptr", bits), code.get("ptr", code.beyond(bits, 24))
        return Real(code, code.fresh("double", f"call double {function.text}({state})"))

    def _exported(self, bits: Word) -> Word:
        code, name, words = self.code, self.name, self.words
        if name in ("random", "random_sample", "rand"):
            return self._uniform(bits).word
        if name in ON_INTEGERS:
            result, highest = code.slot("i64"), code.binary("sub", self.count, integer(1))
            is_masked = integer(int(self.cls is np.random.RandomState), "i32")
            code.call("void", "random_bounded_uint64_fill", bits, self.low, highest, integer(1), is_masked, result)
            return code.get("i64", result)
        if name == "uniform":
            words = [words[0], (self.reals[1] - self.reals[0]).word]
        elif name == "binomial":
            words = [words[1], words[0], code.slot(f"[{_BINOMIAL_CACHE} x i8]", integer(0))]
        return code.call("i64" if name in _COUNTS else "double", f"random_{name}", bits, *words)

    def _until(self, attempt: Callable[[], tuple[Word, list[Real]]]) -> list[Real]:
        again, done = self.code.label(), self.code.label()
        self.code.jump(again)
        self.code.start(again)
        is_accepted, results = attempt()
        self.code.branch(is_accepted, done, again)
        self.code.start(done)
        return results

    def _polar(self, state: Word, bits: Word) -> Real:
        """Marsaglia's method makes two numbers, and a `RandomState` keeps the second for the next draw."""
        code = self.code
        flag, spare = code.beyond(state, 8), code.beyond(state, 16)
        result = code.slot("double", code.get("double", spare))
        lacks_spare = code.compare("eq", code.get("i32", flag), integer(0, "i32"))
        code.set(flag, code.cast("zext", lacks_spare, "i32"))
        code.set(spare, scalars.literal(0, FLOAT64)[0])

        def attempt() -> tuple[Word, list[Real]]:
            x, y = self._uniform(bits) * 2.0 - 1.0, self._uniform(bits) * 2.0 - 1.0
            square = x * x + y * y
            return code.both(square.below(1.0), (-square).below(0.0)), [x, y, square]

        with code.when(lacks_spare):
            x, y, square = self._until(attempt)
            scale = (square.apply(p.log) * -2.0 / square).apply(p.sqrt)
            code.set(spare, (scale * x).word)
            code.set(result, (scale * y).word)
        return Real(code, code.get("double", result))

    # Python

    def _from_python(self, generator: Word) -> Word:
        code, reals = self.code, self.reals
        twister = code.beyond(generator, object.__basicsize__)

        def uniform() -> Real:
            high, low = (code.binary("lshr", _next_word(code, twister), integer(shift)) for shift in (5, 6))
            whole = code.binary("or", code.binary("shl", high, integer(26)), low)
            return Real(code, code.cast("sitofp", whole, "double")) * 2.0**-53

        def ratio_of_uniforms() -> tuple[Word, list[Real]]:
            first, second = uniform(), uniform().complement()
            z = (first - 0.5) * (4 * math.exp(-0.5) / math.sqrt(2.0)) / second
            return (z * z / 4.0).apply(p.le, -second.apply(p.log)).word, [z]

        match self.name:
            case "random":
                return uniform().word
            case "uniform":
                return (reals[0] + (reals[1] - reals[0]) * uniform()).word
            case "expovariate":
                return (-uniform().complement().apply(p.log) / reals[0]).word
            case "normalvariate":
                return (reals[0] + self._until(ratio_of_uniforms)[0] * reals[1]).word
            case "gauss":
                return (reals[0] + self._box_muller(generator, uniform) * reals[1]).word
        return code.binary("add", self.low, self._until(lambda: self._some_bits(twister))[0].word)

    def _some_bits(self, twister: Word) -> tuple[Word, list[Real]]:
        """As many bits as `count` has. The lower word comes first, and the last word gives its upper bits."""
        code = self.code
        unused = code.call("i64", "llvm.ctlz.i64", self.count, FALSE, is_pure=True)
        first = _next_word(code, twister)
        result = code.slot("i64", code.binary("lshr", code.binary("shl", first, integer(32)), unused))
        with code.when(code.compare("ult", unused, integer(32)), RARELY):
            upper = code.binary("shl", code.binary("lshr", _next_word(code, twister), unused), integer(32))
            code.set(result, code.binary("or", upper, first))
        number = code.get("i64", result)
        return code.compare("ult", number, self.count), [Real(code, number)]

    def _box_muller(self, generator: Word, uniform: Callable[[], Real]) -> Real:
        """The second number waits in an attribute of the generator."""
        code, name, none = self.code, Word("ptr", "@gauss_next"), Word("ptr", "@_Py_NoneStruct")
        code.globals[name.text] = f'{name.text} = private constant [11 x i8] c"gauss_next\\00"'
        code.globals["_Py_NoneStruct"] = f"{none.text} = external global i8"
        spare, result = code.call("ptr", "PyObject_GetAttrString", generator, name), code.slot("double")
        lacks_spare = code.compare("eq", spare, none)
        with code.when(code.negation(lacks_spare)):
            code.set(result, code.call("double", "PyFloat_AsDouble", spare))
            code.call("i32", "PyObject_SetAttrString", generator, name, none)
        with code.when(lacks_spare):
            angle, radius = uniform() * math.tau, (uniform().complement().apply(p.log) * -2.0).apply(p.sqrt)
            code.set(result, (angle.apply(p.cos) * radius).word)
            second = code.call("ptr", "PyFloat_FromDouble", (angle.apply(p.sin) * radius).word)
            code.call("i32", "PyObject_SetAttrString", generator, name, second)
            code.call("void", "Py_DecRef", second)
        code.call("void", "Py_DecRef", spare)
        return Real(code, code.get("double", result))


def _next_word(code: Code, twister: Word) -> Word:
    """From Matsumoto and Nishimura's MT19937, whose state here is a position and then the words."""
    if "twist" not in code.globals:
        code.globals["twist"] = _twist()
    with code.when(code.compare("sge", code.get("i32", twister), integer(WORDS, "i32")), RARELY):
        code.call("void", "twist", twister)
    position = code.binary("add", code.get("i32", twister), integer(1, "i32"))
    code.set(twister, position)
    word = code.get("i32", code.pure("ptr", f"getelementptr i32, {twister}, {position}"))
    for shift, distance, mask in (("lshr", 11, -1), ("shl", 7, 0x9D2C5680), ("shl", 15, 0xEFC60000), ("lshr", 18, -1)):
        moved = code.binary(shift, word, integer(distance, "i32"))
        word = code.binary("xor", word, code.binary("and", moved, integer(mask, "i32")))
    return code.cast("zext", word, "i64")


def _twist() -> str:
    code, twister = Code(), Word("ptr", "%twister")
    code.set(twister, integer(0, "i32"))
    for start, stop in ((0, WORDS - _SHIFT), (WORDS - _SHIFT, WORDS - 1), (WORDS - 1, WORDS)):
        with code.loop(counter := code.counter(WORDS), integer(start), integer(stop)):
            steps = ((start + step) % WORDS - start for step in (0, 1, _SHIFT))
            places = [code.beyond(twister, (code.index(counter) + step + 1) * 4) for step in steps]
            own, following, far = (code.get("i32", place) for place in places)
            parts = (code.binary("and", x, integer(mask, "i32")) for x, mask in ((own, 2**31), (following, 2**31 - 1)))
            joined = code.binary("or", *parts)
            extra = code.select(code.cast("trunc", joined, "i1"), integer(0x9908B0DF, "i32"), integer(0, "i32"))
            mixed = code.binary("xor", far, code.binary("lshr", joined, integer(1, "i32")))
            code.set(places[0], code.binary("xor", mixed, extra))
    return code.function(f"internal void @twist({twister}) noinline", [*code.slots.values(), *code.lines, "  ret void"])
