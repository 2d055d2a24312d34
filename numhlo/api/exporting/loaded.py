"""A function from a file. It is compiled like any other, but tracing it replays a stored program in place of source."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numhlo.api.array import to_device
from numhlo.api.compiled import Compiled
from numhlo.api.exporting import constants, signatures
from numhlo.api.exporting.archive import Contents
from numhlo.api.exporting.matching import Matcher
from numhlo.api.exporting.rebuilding import Rebuilder
from numhlo.api.transforming.common import merge_status
from numhlo.errors import Location
from numhlo.ir import Region, Type, Value, dtypes, foreign, ops
from numhlo.ir.copying import Copier
from numhlo.lowering import Target, lower, reading
from numhlo.program.backends.interface import Options
from numhlo.runtime.jaxlib_adapter import modules
from numhlo.staging.context import current_staging
from numhlo.staging.values.objects import own_model, raised, run_now
from numhlo.staging.values.outside import Outside
from numhlo.tracer.state import ErrorSite


class Stored:
    """The contents of a file, ready to be traced."""

    def __init__(self, contents: Contents) -> None:
        self.manifest = manifest = contents.manifest
        self.name, self.module = manifest["name"], contents.module
        self.signature = signatures.restore(manifest["parameters"])
        self.graph = reading.read_module(contents.module, only_lapack=True)
        self.first_weight = len(manifest["inputs"]) - len(contents.weights)
        if [x.type for x in self.graph.params[self.first_weight :]] != [(x.shape, x.dtype) for x in contents.weights]:
            raise ValueError("its weights do not fit its program")
        described = zip(contents.weights, manifest["weights"], strict=True)
        self.weights = [to_device(weight) if each["on_device"] else weight.copy() for weight, each in described]
        self.sites = [_site(each) for each in manifest["errors"]["sites"]] if manifest["errors"] else []


Outside.importers[Stored] = Outside.constant


def _site(described: dict[str, Any]) -> ErrorSite:
    args = None if described["args"] is None else tuple(map(constants.decode, described["args"]))
    kind, location = constants.exception_class(described["class"]), Location(*described["location"])
    return ErrorSite(kind, location, args, described["formatted"], described["beyond_program"])


class Loaded(Compiled[..., Any]):
    """What `load` returns."""

    def __init__(self, contents: Contents) -> None:
        self._stored = stored = Stored(contents)
        function: Any = functools.partial(_call_stored, stored)
        function.__name__, function.__qualname__, function.__signature__ = stored.name, stored.name, stored.signature
        kept = stored.manifest["options"]
        super().__init__(
            function, Options(True, tuple(kept["donate"]), precision=kept["precision"], fast_math=kept["fast_math"])
        )
        self.__doc__ = f"`{stored.name}`, loaded from a file."

    def __repr__(self) -> str:
        return f"<loaded {self.name}{self._stored.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, (
            Contents(self._stored.manifest, self._stored.module, list(map(np.asarray, self._stored.weights))),
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Loaded:
        return Loaded(*self.__reduce__()[1])

    @property
    def stablehlo(self) -> str:
        """The stored module, as text."""
        return reading.as_text(self._stored.module)

    @property
    def inputs(self) -> tuple[str, ...]:
        """What each parameter of that module is: first parts of the arguments, then the weights."""
        return tuple(self._stored.manifest["inputs"])

    @property
    def weights(self) -> tuple[np.ndarray, ...]:
        """Copies of the captured arrays, in the order of the module's last parameters."""
        return tuple(map(np.array, self._stored.weights))


@own_model
def _call_stored(stored: Stored, /, *args: Any, **kwargs: object) -> object:
    staging, manifest = current_staging(), stored.manifest
    matcher = _matched(stored, args, kwargs)
    for position, weight in enumerate(stored.weights, stored.first_weight):
        matcher.inputs[position] = staging.outside.captured(weight, manifest["inputs"][position])
    overwritten = [matcher.inputs[position] for position, _ in manifest["overwrites"]]
    written = {number for number, value in matcher.found.items() if any(value is array for array in overwritten)}
    matcher.require_apart(written | {number for number, _ in manifest["changes"]}, manifest["identity"])
    for array in overwritten:
        run_now(array.require_writeable)
    outputs = _run(stored, [matcher.inputs[position].value for position in range(len(manifest["inputs"]))])
    # The program's results already are as its own error left them, so that error is noted last.
    for array, (_, position) in zip(overwritten, manifest["overwrites"], strict=True):
        array.write(outputs[position])
    rebuilder = Rebuilder(matcher, manifest["objects"], outputs)
    result = rebuilder.value(manifest["result"])
    for number, changes in manifest["changes"]:
        rebuilder.change(matcher.found[number], changes)
    if errors := manifest["errors"]:
        if any(site.args is None for site in stored.sites):
            staging.error_args.set(rebuilder.value(errors["args"]))
        code = outputs[errors["code"]]
        merge_status([ops.select(ops.eq(code, 0), 0, code + len(staging.sites)), outputs[errors["detail"]]])
        staging.sites += stored.sites
    return result


def _matched(stored: Stored, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Matcher:
    matcher, manifest = Matcher(stored.name, stored.manifest["layouts"]), stored.manifest
    try:
        args, kwargs = signatures.normalised(stored.signature, args, kwargs)
    except TypeError as error:
        raise raised(TypeError, f"{stored.name}(): {error}") from None
    positional = [x.name for x in stored.signature.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]

    def names(count: int, keywords: Any) -> list[str]:
        return [*positional[:count], *(f"args[{index}]" for index in range(len(positional), count)), *keywords]

    wanted, given = names(len(manifest["args"]), manifest["kwargs"]), names(len(args), kwargs)
    if wanted != given:
        raise matcher.differs("its arguments", f"({', '.join(wanted)})", f"({', '.join(given)})")
    described = [*manifest["args"], *manifest["kwargs"].values()]
    for each, value, label in zip(described, [*args, *kwargs.values()], given, strict=True):
        matcher.argument(each, value, label)
    return matcher


def _run(stored: Stored, inputs: Sequence[Value]) -> Sequence[Value]:
    staging = current_staging()
    inputs = _without_derivative(stored.name, inputs)
    location, run = staging.location, functools.partial(Copier().inline, stored.graph, inputs)
    # After an error the inputs may be anything, and the program's loops would not know that they should end.
    skip = staging.may_have_failed() and any(node.regions for node in stored.graph.nodes)
    outputs = ops.cond(staging.ok(), run, lambda: [ops.zeros(x.type) for x in stored.graph.results]) if skip else run()
    staging.location = location
    return _without_derivative(stored.name, outputs)


def _without_derivative(name: str, values: Sequence[Value]) -> Sequence[Value]:
    """A file keeps no `stop_gradient` and no custom rule, so a derivative of its program might be wrong."""

    def marked(value: Value) -> Value:
        identity = foreign.Foreign(f"the loaded function `{name}`", [value.type], [value.type], _identity(value.type))
        return foreign.call(identity, [value])[0]

    return [marked(x) if current_staging().derivative_order and dtypes.is_inexact(x.dtype) else x for x in values]


@functools.lru_cache(maxsize=256)
def _identity(type: Type) -> bytes:
    graph = Region()
    graph.results = [graph.add_param(type)]
    return modules.bytecode(lower(graph, Target()))
