"""Code for the nodes that leave the kernel: routines and callbacks. A common draw leaves it only to raise."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numhlo.ir import Node, effects
from numhlo.ir.dtypes import FLOAT64, INT32, INT64
from numhlo.native import recipes, scalars
from numhlo.native.arrays import View
from numhlo.native.code import MOSTLY, RARELY
from numhlo.native.draws import Drawing
from numhlo.native.emitter import Emitter, Held, emits
from numhlo.native.indices import NULL, Word, integer
from numhlo.native.nests import Nest
from numhlo.native.primitives import routine


@emits(routine)
def _routine(emitter: Emitter, node: Node) -> list[Held]:
    results = [emitter.allocate(output.type) for output in node.outputs]
    emitter.host.call(node.params["function"], [emitter.view(value) for value in node.inputs], results)
    return [*results]


def _call_back(function: Callable[..., Sequence[np.ndarray]], count: int, *arrays: np.ndarray) -> None:
    """The function may keep what it gets, and a traceback may too, so it gets copies."""
    for target, result in zip(arrays[count:], function(*(x.copy() for x in arrays[:count])), strict=True):
        target[...] = result


def _called_back(emitter: Emitter, node: Node) -> list[View]:
    results = [emitter.allocate(output.type) for output in node.outputs]
    function = functools.partial(_call_back, node.params["function"], len(node.inputs))
    emitter.host.call(function, [emitter.view(value) for value in node.inputs], results)
    return results


def _argument(emitter: Emitter, node: Node, argument: Any, dtype: np.dtype) -> Word | None:
    if not isinstance(argument, effects.Operand):
        return None if argument is None else scalars.literal(argument, dtype)[0]
    value = node.inputs[argument.position]
    return scalars.converted(emitter.code, emitter.element(value), value.dtype, dtype)[0]


def _generator(emitter: Emitter, node: Node, draw: effects.Draw) -> Word:
    code, host = emitter.code, emitter.host
    slot = host.remembered[draw.identity]
    with code.when(code.compare("eq", code.get("ptr", slot), NULL), RARELY):
        # The slots of other generators stay, or two generators in one loop would keep clearing each other's.
        others, host.remembered = host.remembered, {}
        address = host.call(functools.partial(recipes.address_of, draw), [emitter.view(node.inputs[1])])
        host.remembered = others
        code.set(slot, code.cast("inttoptr", address, "ptr"))
    return code.get("ptr", slot)


@emits(effects.callback)
def _callback(emitter: Emitter, node: Node) -> list[Held]:
    if (recipe := recipes.recipe_for(node)) is None:
        return [*_called_back(emitter, node)]
    code, name, (error,) = emitter.code, recipe.draw.name, emitter.element(node.inputs[0])
    whole = len(recipe.arguments) if name in recipes.ON_INTEGERS else name == "binomial"
    words = [_argument(emitter, node, x, INT64 if at < whole else FLOAT64) for at, x in enumerate(recipe.arguments)]
    drawing, result, outcome = Drawing(code, recipe, words), emitter.allocate(node.outputs[1].type), code.slot("i32")
    quick, slow, ready, after = (code.label() for _ in range(4))
    is_running = code.compare("eq", error, scalars.literal(0, INT32)[0])
    code.branch(code.both(is_running, drawing.is_valid), ready, slow, MOSTLY)
    code.start(ready)
    with code.scope():
        state = _generator(emitter, node, recipe.draw)
        is_suitable = code.compare("ne", code.cast("ptrtoint", state, "i64"), integer(recipes.UNSUITABLE))
        code.branch(is_suitable, quick, slow, MOSTLY)
        code.start(quick)
        nest = Nest(code, result.shape)
        with nest.body():
            result.put(code, nest.position, drawing.draw(state))
        nest.finish(list(nest.counters))
        code.set(outcome, error)
    code.jump(after)
    code.start(slow)
    with code.scope():
        failure, drawn = _called_back(emitter, node)
        code.set(outcome, failure.at(code, ())[0])
        result.buffer.version += 1
        emitter.assign(result, drawn)
    code.jump(after)
    code.start(after)
    return [(code.get("i32", outcome),), result]
