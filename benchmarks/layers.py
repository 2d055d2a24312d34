"""Training steps of an MLP, ResNet-20 and a small transformer beside JAX with optax, in one run.

Needs the `bench` extra. `--memory` watches the process over 100,000 steps instead.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import numhlo
from numhlo import data, nn, optim

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import architectures


def problem(name, quick):
    """A model, its loss and a batch."""
    rng = np.random.default_rng(0)
    if name in ("tiny-mlp", "mlp"):
        sizes, rows = ((2, 4, 4, 2), 32) if name == "tiny-mlp" else ((784, 256, 256, 10), 128)
        x, y = (rng.normal(size=(rows, size)).astype(np.float32) for size in (sizes[0], sizes[-1]))
        return architectures.mlp(sizes, rng), nn.mse_loss, x, y
    if name == "resnet-20":
        x = rng.normal(size=(2, 8, 8, 3) if quick else (16, 32, 32, 3)).astype(np.float32)
        return architectures.resnet(rng, blocks=1 if quick else 3), nn.cross_entropy, x, rng.integers(10, size=len(x))
    tokens = rng.integers(256, size=(2, 9) if quick else (16, 65))
    model = architectures.Transformer(256, tokens.shape[1] - 1, 128, 4, 1 if quick else 2, rng)
    return model, nn.cross_entropy, tokens[:, :-1].copy(), tokens[:, 1:].copy()


class Ours:
    def __init__(self, model, loss, x, y):
        self.state, self.loss = nn.TrainState(model, optim.AdamW(1e-3)), loss
        self.batch = numhlo.to_device((x, y))

    def steps(self, count):
        state, loss, (x, y) = self.state, self.loss, self.batch
        for _ in range(count):
            value = state.step(loss, x, y)
        numhlo.wait(state.count)
        return float(value)


class Jax:
    """The same model from the same weights, with its arrays in flat dicts, which JAX handles fastest."""

    def __init__(self, model, loss, x, y):
        import jax
        import jax.numpy as jnp
        import optax

        self.jax, adamw = jax, optax.adamw(1e-3)
        self.names = {id(place.value): place.name for place in numhlo.places(model) if place.original}
        weights = nn.parameters(model)
        statistics = {p.name: p.value for p in numhlo.places(model) if p.original and p.name not in weights}

        def objective(weights, statistics, x, y):
            arrays = weights | statistics
            prediction = self.apply(model, arrays, x)
            if loss is nn.mse_loss:
                value = jnp.mean((prediction - y) ** 2)
            else:
                value = optax.softmax_cross_entropy_with_integer_labels(prediction, y).mean()
            return value, {name: arrays[name] for name in statistics}

        def step(weights, statistics, moments, x, y):
            (value, statistics), gradients = jax.value_and_grad(objective, has_aux=True)(weights, statistics, x, y)
            updates, moments = adamw.update(gradients, moments, weights)
            return optax.apply_updates(weights, updates), statistics, moments, value

        zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(adamw.init, weights))
        self.state = jax.block_until_ready(jax.device_put((weights, statistics, zeros), may_alias=False))
        self.batch, self.step = jax.device_put((x, y)), jax.jit(step, donate_argnums=(0, 1, 2))

    def apply(self, layer, arrays, x):
        jax, jnp = self.jax, self.jax.numpy

        def own(array):
            return arrays[self.names[id(array)]]

        def inner(layer, x):
            return self.apply(layer, arrays, x)

        match layer:
            case nn.Sequential():
                y = x
                for each in layer:
                    y = inner(each, y)
                return x + y if isinstance(layer, nn.Residual) else y
            case architectures.ResidualBlock():
                return jax.nn.relu(inner(layer.body, x) + (x if layer.shortcut is None else inner(layer.shortcut, x)))
            case architectures.Transformer():
                y = inner(layer.blocks, own(layer.tokens.weight)[x] + own(layer.positions))
                return y @ own(layer.tokens.weight).T
            case nn.MultiHeadAttention():
                parts = [
                    inner(p, x).reshape(*x.shape[:2], layer.heads, -1) for p in (layer.query, layer.key, layer.value)
                ]
                return inner(layer.output, jax.nn.dot_product_attention(*parts, is_causal=True).reshape(x.shape))
            case nn.GlobalAvgPool():
                return x.mean((1, 2))
            case nn.Dense():
                y = x @ own(layer.weight)
            case nn.Conv():
                window, numbers = ((layer.stride,) * 2, [(layer.padding,) * 2] * 2), ("NHWC", "HWIO", "NHWC")
                y = jax.lax.conv_general_dilated(x, own(layer.weight), *window, dimension_numbers=numbers)
            case nn.LayerNorm():
                y = jax.nn.standardize(x, epsilon=layer.eps) * own(layer.scale)
            case nn.BatchNorm():
                mean, variance = x.mean((0, 1, 2)), jnp.var(x, (0, 1, 2))
                y = (x - mean) * (own(layer.scale) * jax.lax.rsqrt(variance + layer.eps))
                for running, new in ((layer.mean, mean), (layer.variance, variance)):
                    arrays[self.names[id(running)]] = 0.9 * own(running) + 0.1 * new
        y = y if layer.bias is None else y + own(layer.bias)
        return y if layer.activation is None else getattr(jax.nn, layer.activation.__name__)(y)

    def steps(self, count):
        (weights, statistics, moments), (x, y), step = self.state, self.batch, self.step
        for _ in range(count):
            weights, statistics, moments, value = step(weights, statistics, moments, x, y)
        self.state = self.jax.block_until_ready((weights, statistics, moments))
        return float(value)


ENGINES = {"numhlo": Ours, "jax": Jax}
STEPS_IN_A_ROUND = {"tiny-mlp": 2000, "mlp": 100, "resnet-20": 2, "transformer": 5}


def seconds(engine, count):
    start = time.perf_counter()
    engine.steps(count)
    return time.perf_counter() - start


def report(title, unit, ours, theirs):
    print(
        f"{title:<26} numhlo {ours:9.3f} {unit:<2}  JAX {theirs:9.3f} {unit:<2}  ratio {ours / theirs:.2f}", flush=True
    )


def compare(name, quick):
    # The first step of each is in a new process, after imports, with everything on the device and no cache on disk.
    command = [sys.executable, __file__, name, *["--quick"] * quick, "--first-step"]
    environment = os.environ | {"NUMHLO_CACHE": "off"}
    firsts = [float(subprocess.check_output([*command, engine], env=environment)) for engine in ENGINES]
    report(f"{name}, first step", "s", *firsts)
    engines, count = (
        [engine(*problem(name, quick)) for engine in ENGINES.values()],
        2 if quick else STEPS_IN_A_ROUND[name],
    )
    np.testing.assert_allclose(*(engine.steps(2) for engine in engines), rtol=1e-2)
    # The engines take turns, so that a noisy machine treats both alike.
    rounds = [[seconds(engine, count) / count for engine in engines] for _ in range(1 if quick else 5)]
    report(f"{name}, step", "ms", *(1e3 * min(times) for times in zip(*rounds, strict=True)))


def watch_memory(steps):
    """Print the resident memory (on Linux), with shuffling, prefetching, dropout, a schedule and a changing limit."""
    rng = np.random.default_rng(0)
    model = nn.Sequential(nn.Dense(8, 32), nn.BatchNorm(32, nn.relu), nn.Dropout(0.1), nn.Dense(32, 4))
    state = nn.TrainState(model, optim.Chain(optim.ClipNorm(1.0), optim.AdamW(optim.CosineDecay(1e-3, steps))))
    x = rng.normal(size=(16 * steps // 100, 8)).astype(np.float32)
    batches = data.Loader((x, x[:, :4].argmax(1)), 16, shuffle=True, rng=rng)
    for epoch in range(1, 101):
        state.optimiser[0].limit *= 0.99
        for batch in data.prefetch(batches) if epoch % 20 == 1 else map(numhlo.to_device, batches):
            loss = state.step(nn.cross_entropy, *batch)
        if epoch % 10 == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
            print(f"{state.steps:>7} steps  {resident:7.1f} MiB  loss {loss:.3f}  {state.step.cache_info()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(STEPS_IN_A_ROUND), help=", ".join(STEPS_IN_A_ROUND))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--first-step", choices=ENGINES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.models) - set(STEPS_IN_A_ROUND):
        parser.error(f"there is no model named {unknown.pop()}")
    if options.memory:
        watch_memory(1000 if options.quick else 100_000)
    elif options.first_step:
        print(seconds(ENGINES[options.first_step](*problem(options.models[0], options.quick)), 1))
    else:
        for name in options.models:
            compare(name, options.quick)


if __name__ == "__main__":
    main()
