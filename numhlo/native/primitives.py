"""The primitives that only kernels know. They are made after every transform."""

from numhlo.ir import Primitive, Type
from numhlo.ir.dtypes import BOOL, INT64

# The operands are an array, an update, the corner of a `window` of the array, and a shift for each axis, which is held
# below `rooms`. Element `i` of the update goes to `shift + i * steps` in the window, unless that lies outside it.
strided_update = Primitive("strided_update", lambda x, *rest, window, rooms, steps: x, late=True)

# A call of `function` with an ndarray for each operand and then for each result, which it must fill. Each of the
# `limits` is an operand, one of its axes, and the operand that says how much is needed along that.
routine = Primitive("routine", lambda *operands, function, results, name, limits: list(results), late=True)

# The positions of a vector's true elements, padded with zeros, and their number.
true_positions = Primitive("true_positions", lambda mask: [Type(mask.shape, INT64), Type((), INT64)], late=True)

# The rows of an array at such positions. The third operand is their number, and the padding may hold anything.
selection = Primitive("selection", lambda x, at, count: Type(at.shape + x.shape[1:], x.dtype), late=True)

# Its operand, as what the caller's array of this `parameter` holds from here on.
version = Primitive("version", lambda x, *, parameter: x, effectful=True, late=True)

# Whether the sum, difference or product of two int64 scalars leaves their range. The processor has a flag for it.
OVERFLOWS = {
    name: Primitive(f"{name}_overflows", lambda a, b: Type((), BOOL), elementwise=True, late=True)
    for name in ("add", "sub", "mul")
}
