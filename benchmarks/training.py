"""The tutorial's training beside JAX with optax, in one run. Needs the `bench` extra."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import numhlo

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import tutorial

STEPS = tutorial.EPOCHS * tutorial.BATCHES
ROUNDS = 9


def problem():
    rng = np.random.default_rng(0)
    return tutorial.make_layers([2, 4, 4, 2], rng), *tutorial.make_batches(rng)


class Ours:
    def __init__(self):
        layers, xs, ys = problem()
        self.state = numhlo.to_device((layers, tutorial.Adam(layers)))
        self.data, self.batch = numhlo.to_device((xs, ys)), numhlo.to_device((xs[0], ys[0]))
        self.compiled_step = numhlo.compile(tutorial.step, strict=True)
        self.compiled_train = numhlo.compile(tutorial.train, strict=True)

    def steps(self, count):
        (layers, optimiser), (x, y) = self.state, self.batch
        for _ in range(count):
            value = self.compiled_step(layers, optimiser, x, y)
        return float(value)

    def loop(self):
        return float(self.compiled_train(*self.state, *self.data, tutorial.EPOCHS))


class Jax:
    def __init__(self):
        import jax
        import jax.numpy as jnp
        import optax

        adam = optax.adam(1e-3)

        def loss(layers, x, y):
            for weights, bias in layers[:-1]:
                x = x @ weights + bias
                x = 0.5 * x * (1 + jnp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
            return jnp.mean((x @ layers[-1][0] + layers[-1][1] - y) ** 2)

        def step(layers, moments, x, y):
            value, gradients = jax.value_and_grad(loss)(layers, x, y)
            updates, moments = adam.update(gradients, moments)
            return optax.apply_updates(layers, updates), moments, value

        def train(layers, moments, xs, ys):
            def body(index, carried):
                return step(*carried[:2], xs[index % len(xs)], ys[index % len(xs)])

            return jax.lax.fori_loop(0, STEPS, body, (layers, moments, jnp.float32(0)))

        layers, xs, ys = jax.device_put(problem())
        self.state, self.data, self.batch = (layers, adam.init(layers)), (xs, ys), (xs[0], ys[0])
        self.compiled_step, self.compiled_train = (jax.jit(f, donate_argnums=(0, 1)) for f in (step, train))

    def steps(self, count):
        (layers, moments), (x, y) = self.state, self.batch
        for _ in range(count):
            layers, moments, value = self.compiled_step(layers, moments, x, y)
        self.state = layers, moments
        return float(value)

    def loop(self):
        *self.state, value = self.compiled_train(*self.state, *self.data)
        return float(value)


ENGINES = {"numhlo": Ours, "jax": Jax}


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def first_call(engine, kind):
    """In a new process, after imports, with the data on the device and no disk cache."""
    command = [sys.executable, __file__, engine, kind]
    return statistics.median(
        float(subprocess.check_output(command, env=os.environ | {"NUMHLO_CACHE": "off"})) for _ in range(3)
    )


def report(title, unit, ours, theirs):
    print(f"{title:<32} numhlo {ours:8.2f} {unit:<2}  JAX {theirs:8.2f} {unit:<2}  ratio {ours / theirs:.2f}")


def main():
    report("first single step", "s", *(first_call(engine, "step") for engine in ENGINES))
    report(f"first call of all {STEPS} steps", "s", *(first_call(engine, "loop") for engine in ENGINES))
    engines = [Ours(), Jax()]
    # The engines take turns, so that a noisy machine treats both alike.
    rounds = [[seconds(engine.steps, 2000) / 2000 for engine in engines] for _ in range(ROUNDS)]
    report("one step per call", "us", *(1e6 * min(times) for times in zip(*rounds, strict=True)))
    rounds = [[seconds(engine.loop) / STEPS for engine in engines] for _ in range(ROUNDS)]
    report("one step of the compiled loop", "us", *(1e6 * min(times) for times in zip(*rounds, strict=True)))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        engine = ENGINES[sys.argv[1]]()
        print(seconds(engine.steps, 1) if sys.argv[2] == "step" else seconds(engine.loop))
    else:
        main()
