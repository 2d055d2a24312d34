"""Warm operations on small arrays outside `compile`, beside the same ones in `jax.numpy`."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import numhlo

CALLS = 1000
ROUNDS = 9


def store(xp, x, y):
    if xp is jnp:
        return x.at[3, 4].set(1.0)
    x[3, 4] = 1.0
    return x


def accumulate(xp, x, y):
    x += y
    return x


OPERATIONS = {
    "x + y": lambda xp, x, y: x + y,
    "x * 2.5": lambda xp, x, y: x * 2.5,
    "x + 1": lambda xp, x, y: x + 1,
    "x < y": lambda xp, x, y: x < y,
    "x += y": accumulate,
    "x @ y": lambda xp, x, y: x @ y,
    "sin(x)": lambda xp, x, y: xp.sin(x),
    "maximum(x, y)": lambda xp, x, y: xp.maximum(x, y),
    "x.sum()": lambda xp, x, y: x.sum(),
    "mean(x, axis=0)": lambda xp, x, y: xp.mean(x, axis=0),
    "concatenate([x, y])": lambda xp, x, y: xp.concatenate([x, y]),
    "x.astype(int32)": lambda xp, x, y: x.astype(np.int32),
    "x.T": lambda xp, x, y: x.T,
    "x.reshape(-1)": lambda xp, x, y: x.reshape(-1),
    "x[1:5] + y[2:6]": lambda xp, x, y: x[1:5] + y[2:6],
    "x[3, 4]": lambda xp, x, y: x[3, 4],
    "x[3, 4] = 1.0": store,
}
ENGINES = [(np, numhlo.to_device, numhlo.wait), (jnp, jax.device_put, jax.block_until_ready)]


def seconds_per_call(operation, xp, put, wait):
    x, y = (put(np.full((8, 8), fill, np.float32)) for fill in (1, 2))
    start = time.perf_counter()
    for _ in range(CALLS):
        result = operation(xp, x, y)
    wait(result)
    return (time.perf_counter() - start) / CALLS


def main():
    for title, operation in OPERATIONS.items():
        # The engines take turns, so that a noisy machine treats both alike. The first round compiles.
        rounds = [[seconds_per_call(operation, *engine) for engine in ENGINES] for _ in range(ROUNDS)]
        ours, theirs = (1e6 * min(times) for times in zip(*rounds, strict=True))
        print(f"{title:<22} numhlo {ours:7.1f} us  JAX {theirs:7.1f} us  ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
