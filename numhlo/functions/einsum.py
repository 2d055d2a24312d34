"""`np.einsum`, as products of two operands at a time. The pair with the smallest result goes first."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numhlo.functions.products import contract
from numhlo.functions.shapes import positions_along
from numhlo.functions.ufuncs import deliver_exactly
from numhlo.tracer.broadcasting import common_extent, stretch
from numhlo.tracer.orders import numpys_results
from numhlo.tracer.sizes import lengths_of, sizes_of
from numhlo.tracer.table import apply, implements
from numhlo.tracer.values import TracedArray, TracedScalar, as_array, as_dtype, concrete, new_array

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
Labels = list[Hashable]  # letters, and negative integers for the axes that `...` stands for


class _Term(NamedTuple):
    array: TracedArray
    labels: Labels

    def arranged(self, labels: Labels) -> TracedArray:
        return self.array.rearranged([self.labels.index(x) if x in self.labels else None for x in labels])


def _as_text(args: Sequence[Any]) -> tuple[str, list[TracedArray]]:
    """The subscripts and the operands, from either way of calling."""
    if isinstance(args[0], str):
        return args[0].replace(" ", ""), [as_array(x) for x in args[1:]]

    def spelled(sublist: Any) -> str:
        return "".join("..." if label is ... else _LETTERS[label] for label in concrete(sublist))

    output = f"->{spelled(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(spelled, args[1::2])) + output, [as_array(x) for x in args[:-1:2]]


def _labels(text: str, rank: int) -> Labels:
    before, dots, after = text.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


def _parse(text: str, arrays: list[TracedArray]) -> tuple[list[_Term], Labels]:
    np.einsum(text, *(np.zeros((1,) * x.ndim) for x in arrays))  # raises for bad subscripts
    inputs, arrow, output = text.partition("->")
    terms = [_Term(x, _labels(part, x.ndim)) for x, part in zip(arrays, inputs.split(","), strict=True)]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(x for x, count in counts.items() if isinstance(x, str) and count == 1))
    broadcast = sum(isinstance(label, int) for label in counts)
    return terms, _labels(output, len(output.replace("...", "")) + broadcast)


def _diagonal(term: _Term) -> _Term:
    """A view with one axis for each label."""
    labels = list(dict.fromkeys(term.labels))
    if labels == term.labels:
        return term
    x = term.array.unpadded()
    if len(set(zip(term.labels, x.shape, strict=True))) > len(labels):
        raise ValueError("dimensions for collapsing an index don't match")
    steps = [tuple(int(own == label) for own in term.labels) for label in labels]
    return _Term(x.window((0,) * x.ndim, steps, [x.shape[term.labels.index(label)] for label in labels]), labels)


def _without_stretched_axes(terms: list[_Term]) -> list[_Term]:
    """An axis of size one is as good as absent, if another operand has it longer."""
    long = {x for term in terms for axis, x in enumerate(term.labels) if term.array.length(axis) != 1}
    kept = [[x for axis, x in enumerate(t.labels) if t.array.length(axis) != 1 or x not in long] for t in terms]
    return [_Term(term.arranged(labels), labels) for term, labels in zip(terms, kept, strict=True)]


def _summed(term: _Term, needed: set[Hashable]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    if not axes:
        return term
    total = apply(np.sum, term.array, axes, term.array.dtype)
    return _Term(as_array(total), [label for label in term.labels if label in needed])


def _stretched(a: _Term, b: _Term, label: Hashable) -> list[_Term]:
    """Both with one length along an axis. A length that is known only at run time may be one, and broadcast."""
    vectors = [positions_along(term.array, term.labels.index(label)) for term in (a, b)]
    if vectors[0].lengths == vectors[1].lengths:
        return [a, b]
    (bound,), (length,) = common_extent(vectors)
    terms = []
    for x, labels in (a, b):
        axis, bounds, lengths = labels.index(label), list(x.bounds), list(lengths_of(sizes_of(x)))
        bounds[axis], lengths[axis] = bound, length
        terms.append(_Term(new_array(stretch(x, tuple(bounds), tuple(lengths)), tuple(lengths)), labels))
    return terms


def _product(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, sums = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    free = [label for label in a.labels + b.labels if label not in shared]
    if not sums or not free:  # no element is used twice in a sum, so a matrix product would gain nothing
        labels = list(dict.fromkeys(a.labels + b.labels))
        return _summed(_Term(as_array(a.arranged(labels) * b.arranged(labels)), labels), needed)
    for label in batch:
        a, b = _stretched(a, b, label)
    summed, batched = ([(a.labels.index(x), b.labels.index(x)) for x in group] for group in (sums, batch))
    return _Term(contract(a.array, b.array, summed, batched), batch + free)


def _contract_all(terms: list[_Term], output: Labels) -> _Term:
    sizes = {label: size for term in terms for label, size in zip(term.labels, term.array.bounds, strict=True)}

    def needed_after(pair: tuple[int, ...]) -> set[Hashable]:
        return {*output, *(x for number, term in enumerate(terms) if number not in pair for x in term.labels)}

    def cost(pair: tuple[int, ...]) -> tuple[bool, int, int]:
        a, b = (set(terms[number].labels) for number in pair)
        result = (a | b) & needed_after(pair)
        return not a & b, math.prod(sizes[x] for x in result), math.prod(sizes[x] for x in a | b)

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        product = _product(terms[pair[0]], terms[pair[1]], needed_after(pair))
        terms = [*(term for number, term in enumerate(terms) if number not in pair), product]
    return _summed(terms[0], set(output))


@implements(np.einsum, padded=True)
def einsum(
    *operands: Any, out: Any = None, optimize: Any = False, dtype: Any = None, order: str = "K", casting: Any = "safe"
) -> Any:
    result = _einsum(operands, out, dtype, order, casting)
    if optimize and isinstance(result, TracedScalar):  # some plans end in a step that gives an array with no axes
        models = numpys_results(np.einsum, operands, {"optimize": optimize, "dtype": dtype, "casting": casting}, [None])
        return as_array(result) if models and isinstance(models[0], np.ndarray) else result
    return result


def _einsum(operands: Sequence[Any], out: Any, dtype: Any, order: str, casting: Any) -> Any:
    terms, output = _parse(*_as_text(operands))
    terms = [_diagonal(term) for term in terms]
    if len(terms) == 1 and len(terms[0].labels) == len(output) and out is None:
        view = terms[0].arranged(output)
        return view if view.ndim else TracedScalar(view.value)
    given = [term.array.dtype for term in terms]
    dtype = as_dtype(dtype) if dtype is not None else np.result_type(*given, *([] if out is None else [out.dtype]))
    casts = [(each, dtype) for each in given] + ([] if out is None else [(dtype, out.dtype)])
    if not all(np.can_cast(source, target, casting) for source, target in casts):
        raise TypeError(f"einsum cannot cast according to the rule {casting!r}")
    terms = [_Term(as_array(term.array, dtype), term.labels) for term in _without_stretched_axes(terms)]
    return deliver_exactly(apply(np.copy, _contract_all(terms, output).arranged(output), order), out)
