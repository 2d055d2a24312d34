"""Gradients beside `jax.grad`, on NPBench kernels and an MLP, and the memory of a long stencil. Prints Markdown.

numhlo gets the unmodified NumPy kernels and JAX gets the suite's hand ports, both with inputs already on the device.
The loss is the sum of the squares of a kernel's outputs: under a plain sum, many gradients need no forward run at all.
"""

import argparse
import copy
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from npbench import load_kernel
from npbench_gradients import as_tuple, is_float, jittered, written_positions

import numhlo

# JAX can reverse the ports of these. Those with triangular loops, such as lu and cholesky, it cannot.
KERNELS = (
    *("arc_distance", "atax", "bicg", "doitgen", "fdtd_2d", "gemm", "gemver", "gesummv", "go_fast", "hdiff"),
    *("heat_3d", "jacobi_1d", "jacobi_2d", "k2mm", "mvt", "softmax", "trisolv"),
)


def squares(outputs):
    return sum([(output * output).sum() for output in outputs])


def best_time(call, budget=0.3):
    call()
    times = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < budget):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name, ours, theirs, inputs):
    """`ours` and `theirs` map a list of inputs to a loss. Returns our gradient's time relative to two others."""
    import jax

    own_inputs, their_inputs = numhlo.to_device(inputs), jax.device_put(inputs)
    # Compiled apart, since gradients of the same code would share what they have learnt about its integers.
    forward, gradient = (numhlo.compile(f, strict=True) for f in (ours, numhlo.grad(ours)))
    peer = jax.jit(jax.grad(theirs))
    for got, want in zip(gradient(own_inputs), peer(their_inputs), strict=True):
        if np.linalg.norm(np.ravel(np.asarray(got) - want)) > 1e-3 * np.linalg.norm(np.ravel(want)) + 1e-6:
            raise AssertionError(f"the gradients of {name} differ")
    run, own = (best_time(lambda f=f: numhlo.wait(f(own_inputs))) for f in (forward, gradient))
    other = best_time(lambda: jax.block_until_ready(peer(their_inputs)))
    print(f"| {name} | {1e3 * run:.2f} | {1e3 * own:.2f} | {own / run:.1f} | {1e3 * other:.2f} |", flush=True)
    return own / run, other / own


def compare_kernel(suite, name):
    import jax.numpy as jnp

    kernel, args = load_kernel(suite, name, "S")
    args = jittered(args)
    port, written = load_kernel(suite, name, "S", "jax")[0], written_positions(kernel, args)
    port = getattr(port, "__wrapped__", port)  # without its own jit, its sizes are constants, as reversing needs
    positions = [position for position, arg in enumerate(args) if is_float(arg) and np.ndim(arg)]
    # The ports return what the originals write, and some return more. Only the outputs that both have count.
    after = copy.deepcopy(args)
    outputs = [*as_tuple(kernel(*after)), *(after[position] for position in written)]
    ported = as_tuple(port(*[jnp.array(arg) if np.ndim(arg) else arg for arg in args]))
    distances = [[np.abs(a - b).max() if np.shape(a) == np.shape(b) else np.inf for b in ported] for a in outputs]
    shared = {
        own: int(np.argmin(row)) for own, row in enumerate(distances) if min(row) <= 1e-4 * np.abs(outputs[own]).max()
    }
    if not shared:
        raise AssertionError(f"the port of {name} gives other results")

    def filled(inputs):
        return [inputs[positions.index(i)] if i in positions else arg for i, arg in enumerate(args)]

    def ours(inputs):
        own = filled(inputs)
        for position in written:
            own[position] = own[position].copy()
        found = [*as_tuple(kernel(*own)), *[own[position] for position in written]]
        return squares([found[index] for index in shared])

    def theirs(inputs):
        found = as_tuple(port(*filled(inputs)))
        return squares([found[index] for index in shared.values()])

    return compare(name, ours, theirs, [args[position] for position in positions])


def compare_mlp():
    import jax.numpy as jnp

    rng = np.random.default_rng(0)
    shapes = [(256, 784), (784, 512), (512,), (512, 512), (512,), (512, 10), (10,)]

    def loss_in(xp):
        def loss(inputs):
            x = inputs[0]
            for layer in (1, 3, 5):
                x = xp.tanh(x @ inputs[layer] + inputs[layer + 1])
            return squares([x])

        return loss

    return compare("MLP", loss_in(np), loss_in(jnp), [rng.normal(0, 0.05, s).astype(np.float32) for s in shapes])


def reaction_diffusion(u, steps):
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        inner += 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner) - 1e-5 * inner * inner
    return u.sum()


def long_stencil(steps=100_000):
    """The equation is not linear, so every step's state is needed: 8 GB in all."""
    u, start = np.random.default_rng(0).random((100, 100)), time.perf_counter()
    gradient = numhlo.grad(reaction_diffusion)(u.copy(), steps)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    forward = numhlo.compile(reaction_diffusion, strict=True)
    slope = (forward(u + 1e-4, steps) - forward(u - 1e-4, steps)) / 2e-4
    print(
        f"{steps} steps of a 100 by 100 stencil: {seconds:.0f} s, {peak / 1024:.0f} MiB at the peak,"
        f" {abs(gradient.sum() / slope - 1):.0e} from finite differences."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, nargs="?", help="a checkout of NPBench; without it, only the stencil runs")
    parser.add_argument("--only", nargs="+", default=KERNELS, help="names of kernels")
    options = parser.parse_args()
    if options.suite is None:
        return long_stencil()
    if options.only is KERNELS:
        subprocess.run([sys.executable, __file__], check=True)  # on its own, so that its peak memory is its own
    import jax

    jax.config.update("jax_enable_x64", True)
    print("| Kernel | Forward, ms | Gradient, ms | Ratio | `jax.grad`, ms |\n|---|--:|--:|--:|--:|")
    costs, speeds = zip(*(compare_kernel(options.suite, name) for name in options.only), compare_mlp(), strict=True)
    print(f"\nThe median gradient costs {statistics.median(costs):.1f} forward runs.")
    print(f"In geometric mean numhlo is {statistics.geometric_mean(speeds):.2f} times as fast as `jax.grad`.")


if __name__ == "__main__":
    main()
