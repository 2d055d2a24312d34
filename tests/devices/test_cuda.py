"""What can be checked for CUDA with no GPU: valid modules, and custom calls that agree with those of jax."""

import contextlib
import functools
import glob
import importlib.util
import itertools
import mmap
import operator
import os
import re
from pathlib import Path

import catalog
import numpy as np
import pytest
from oracle import assert_close, outcome

import numhlo
from numhlo import passes
from numhlo.ir import Builder, Type, foreign, linalg, marks, matrices, ops, sharding, threefry
from numhlo.ir import primitives as p
from numhlo.ir.graph import PRIMITIVES, IRError
from numhlo.lowering import Target, lower
from numhlo.lowering import linalg as linalg_lowering
from numhlo.runtime import devices, executables, jaxlib_adapter
from numhlo.runtime.jaxlib_adapter import plugins

jax = jaxlib_adapter.import_jax()
la = jax.lax.linalg


def for_cuda(graph, precision="highest"):
    return lower(passes.tune(graph, "gpu"), Target("gpu", precision))  # `lower` has MLIR verify the module


def graph_of(function, *args):
    return numhlo.compile(function, strict=True).lower(*args).graph


def custom_calls(module):
    """The target, operands, results and attributes of each, as text."""
    found = []

    def note(operation):
        if operation.name == "stablehlo.custom_call":
            names = ("operand_layouts", "result_layouts", "output_operand_aliases")
            attributes = {each: str(operation.attributes[each]) for each in operation.attributes}
            config = attributes.get("mhlo.backend_config", attributes["backend_config"])
            assert "mhlo.backend_config" in attributes or attributes["api_version"] == "4 : i32", "either means FFI"
            types = [[str(x.type) for x in values] for values in (operation.operands, operation.results)]
            found.append((attributes["call_target_name"], *types, config, *(attributes.get(x, "[]") for x in names)))
        return jaxlib_adapter.mlir.WalkResult.ADVANCE

    module.operation.walk(note)
    return found


def most_primitives(x, a, rng, bits):
    while x.sum() > 1:
        if x[0] > 2:
            print(x)
        x = np.tanh(x) * rng.random()
    i, image = x.argmax(), a.reshape(1, 3, 3, 1)
    x[i] = np.cumsum(x)[i]
    x[np.argsort(x)[:2]] = np.pad(x[::-1], 1)[np.argsort(-x)[:2]]
    decompositions = [f(a) for f in (np.linalg.cholesky, np.linalg.qr, np.linalg.eigh, np.linalg.eig, np.linalg.pinv)]
    windows = numhlo.ops.conv(image, image.reshape(3, 3, 1, 1)), numhlo.ops.reduce_window(a, "max", (2, 2))
    solved = np.linalg.solve(a, x), numhlo.grad(lambda a: np.linalg.solve(a, x).sum() + np.linalg.det(a))(a)
    return (
        x,
        np.concatenate([x, x @ a]).view(np.int64),
        np.fft.rfft(x),
        bits.normal(size=2),
        decompositions,
        windows,
        solved,
    )


def elementwise_graph(primitive):
    """Typing rules do not count operands, so the lowering is asked how many it takes."""
    for arity, code in itertools.product((1, 2), ("f8", "i8", "c16")):
        with contextlib.suppress(IRError, TypeError):
            graph = built(lambda *inputs: [ops.emit(primitive, *inputs)], *[Type((3,), np.dtype(code))] * arity)
            lower(graph, Target())
            return graph
    return None


def sample_graphs():
    yield graph_of(most_primitives, np.ones(3), np.eye(3), np.random.default_rng(0), numhlo.random.default_rng(0))
    yield from filter(None, (elementwise_graph(each) for each in PRIMITIVES.values() if each.elementwise))
    scalar = Type((), np.dtype("f8"))
    identity = "func.func @main(%x: tensor<f64>) -> tensor<f64> { return %x : tensor<f64> }"
    yield built(lambda x: foreign.call(foreign.Foreign("identity", [scalar], [scalar], identity), [x]), scalar)
    yield built(lambda x: [ops.emit(marks.barrier, x)], scalar)
    yield built(lambda x: [ops.emit(marks.alternative, x, x, count=1)], scalar)


def catalog_graphs():
    for case in catalog.load():
        for dtype in case.dtypes:
            if "raised" not in outcome(case.call, case.arguments(dtype)):
                yield graph_of(case.call, *case.arguments(dtype))


def test_every_primitive_lowers_for_cuda():
    dropped = {
        p.constant,
        p.bounded,
        threefry.example_key,
        p.variable,
        p.detach,
        marks.checkpoint,
        *marks.CUSTOM,
        sharding.constraint,
    }
    missing = set(PRIMITIVES.values()) - dropped
    for graph in sample_graphs():
        missing -= {node.op for node in graph.walk()}
        module = for_cuda(graph)
        assert "xla_cpu" not in str(module)
        for target, *_ in custom_calls(module):
            assert re.fullmatch(r'"(cusolver_\w+_ffi|cuhybrid_eig_\w+|xla_ffi_python_gpu_callback)"', target)
    assert not missing, "give `sample_graphs` a use of each"


QR, JACOBI = la.SvdAlgorithm.QR, la.SvdAlgorithm.JACOBI
SQUARE, TALL, STACK = (5, 5), (6, 4), (3, 5, 5)
PAIRS = {
    "cholesky": (linalg.cholesky, la.cholesky, [SQUARE, STACK]),
    "lu": (linalg.lu, la.lu, [SQUARE, TALL, STACK]),
    "qr": (lambda a: linalg.qr(a, "reduced"), lambda a: la.qr(a, full_matrices=False), [TALL, TALL[::-1], STACK]),
    "complete qr": (lambda a: linalg.qr(a, "complete"), la.qr, [TALL]),
    "eigh": (lambda a: linalg.eigh(a, False, True), lambda a: la.eigh(a, lower=False), [SQUARE, STACK]),
    "svd": (lambda a: linalg.svd(a, "reduced"), lambda a: la.svd(a, full_matrices=False, algorithm=QR), [TALL]),
    "complete svd": (lambda a: linalg.svd(a, "complete"), lambda a: la.svd(a, algorithm=QR), [TALL, (2, 40, 33)]),
    "singular values": (
        lambda a: linalg.svd(a, "values"),
        lambda a: la.svd(a, full_matrices=False, compute_uv=False, algorithm=QR),
        [TALL],
    ),
    "stacked svd": (lambda a: linalg.svd(a, "reduced"), lambda a: la.svd(a, algorithm=JACOBI), [(3, 4, 6), (3, 6, 4)]),
    "eig": (
        lambda a: linalg.eig(a, True),
        lambda a: la.eig(a, compute_left_eigenvectors=False, implementation=la.EigImplementation.LAPACK),
        [SQUARE, STACK],
    ),
}


def built(function, *types):
    with Builder() as builder:
        builder.graph.results = list(function(*map(builder.graph.add_param, types)))
    return builder.graph


def jax_calls(function, *args):
    with jax.enable_x64():
        return custom_calls(jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).compiler_ir())


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("name", PAIRS)
def test_solver_calls_are_those_of_jax(name, dtype):
    ours, theirs, shapes = PAIRS[name]
    for shape in shapes:
        got = custom_calls(for_cuda(built(ours, Type(shape, np.dtype(dtype)))))
        assert got
        want = jax_calls(theirs, jax.ShapeDtypeStruct(shape, np.dtype(dtype)))
        assert got == [call for call in want if "permutation" not in call[0]]


def test_callbacks_are_those_of_jax(monkeypatch):
    monkeypatch.setattr(jax._src.interpreters.mlir.ModuleContext, "get_backend", lambda *args, **kwargs: None)
    x = np.ones(3, np.float32)
    ((target, _, _, config, *_),) = custom_calls(for_cuda(graph_of(lambda x: numhlo.host_call(abs, x, x), x)))
    ((want, _, _, want_config, *_),) = jax_calls(lambda x: jax.pure_callback(abs, x, x), x)
    assert (target, config) == (want, want_config)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 3, 5), (2, 5, 3)])
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_the_work_around_the_svd_routines(monkeypatch, shape, mode):
    """LAPACK stands in for cuSOLVER, with the conventions that jax's use of each routine shows."""
    real = linalg_lowering._decompose

    def by_lapack(lowerer, node, routine, a, results, full_matrices, **options):
        given, *_, right = results
        assert routine == "gesvdj" or given.shape[-2] >= given.shape[-1]
        lowerer.target = Target("cpu")
        *factors, last, failed = real(lowerer, node, "gesdd", a, results, mode="A" if full_matrices else "S")
        return [
            *factors,
            *(lowerer.expand(node, matrices.adjoint, [right], last) if routine == "gesvdj" else [last]),
            failed,
        ]

    monkeypatch.setattr(linalg_lowering, "_decompose", by_lapack)
    a, cpu = catalog.sample(np.random.default_rng(0), shape, complex), devices.resolve_device("cpu")
    graph = built(lambda a: linalg.svd(a, mode)[:3], Type(shape, a.dtype))
    run = executables.Executable(for_cuda(graph), [x.type for x in graph.results], cpu).run
    values, left, right = map(jaxlib_adapter.read_buffer, run([cpu.put(a)]))
    assert [x.shape for x in (left, values, right)] == [x.shape for x in np.linalg.svd(a, mode == "complete")]
    assert_close(a, left[..., :3] * values[..., None, :] @ right[..., :3, :])


@pytest.mark.parametrize(("precision", "word"), [("highest", "HIGHEST"), ("high", "HIGH"), ("default", "DEFAULT")])
def test_precision_reaches_products(precision, word):
    a = np.ones((3, 3), np.float32)
    assert f"precision = [{word}, {word}]" in str(for_cuda(graph_of(operator.matmul, a, a), precision))


@pytest.mark.parametrize("function", [np.linalg.svd, print])
def test_a_plugin_refuses_what_it_has_no_target_for(function):
    with pytest.raises(numhlo.TraceError, match="this device"):
        lower(graph_of(lambda a: function(a), np.eye(3)), Target("plugin"))


def test_memory_is_not_preallocated(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    assert plugins.gpu_options("cuda")["preallocate"] is False
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
    assert plugins.gpu_options("cuda")["preallocate"] is True


@functools.cache
def compiler_for_an_h100():
    """XLA compiles for a GPU that is only described. Its plugin holds some descriptions, as text."""
    if not (package := importlib.util.find_spec("jax_plugins")) or "cuda" not in plugins._installed_backends():
        pytest.skip("needs the CUDA plugin")
    library = glob.glob(f"{package.submodule_search_locations[0]}/xla_cuda*/*.so")[0]
    with Path(library).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
        end = contents.find(b'device_description_str: "NVIDIA H100')
        description = contents[contents.rfind(b"gpu_device_info {", 0, end) : contents.find(b"\n", end)].decode()
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    plugins._register_plugins()
    topology = jax._src.xla_bridge.make_pjrt_topology("cuda", target_config=description, topology="1x1x1")
    return devices.Device("gpu", topology._make_compile_only_devices()[0], "cuda")


@pytest.mark.slow
@pytest.mark.parametrize("graphs", [sample_graphs, catalog_graphs])
def test_xla_compiles_for_an_h100(graphs):
    device, failures, seen = compiler_for_an_h100(), [], set()
    options = jaxlib_adapter.compile_options(device.handle, executables.xla_options(device))
    for graph in graphs():
        kinds = {(node.op, node.output.dtype) for node in graph.walk()}
        if not kinds <= seen:
            seen |= kinds
            try:
                device.handle.client.compile(for_cuda(graph), jaxlib_adapter.device_list(device.handle), options)
            except jaxlib_adapter.XlaError as error:
                failures.append(f"{graph.nodes[-1].location}: {str(error)[:300]}")
    assert not failures, "\n".join(failures)
