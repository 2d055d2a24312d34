"""One process of a job, for test_distributed.py: `job.py TASK`. Its place comes from a launcher's variables."""

import json
import sys
import time

import numpy as np

import numhlo
from numhlo import distributed, nn, optim, sharding

MARK = "report: "  # Gloo prints too


class Model:
    def __init__(self):
        rng = np.random.default_rng(0)
        self.first, self.second = rng.normal(size=(4, 8)), rng.normal(size=(8, 1))

    def __call__(self, x):
        return np.tanh(x @ self.first) @ self.second


def batches():
    rng = np.random.default_rng(1)
    while True:
        x = rng.normal(size=(16, 4))
        yield x, x.sum(1, keepdims=True)


def losses(model, place, steps):
    state = nn.TrainState(model, optim.Adam(0.05))
    for _, batch in zip(range(steps), batches(), strict=False):
        yield float(state.step(nn.mse_loss, *place(batch)))


@numhlo.compile(strict=True)
def add_noise(x, rng):
    for _ in range(3):
        x += rng.normal(size=x.shape[1])


def report(value):
    print(f"\n{MARK}{json.dumps(value)}", flush=True)


def main(task):
    distributed.initialize(cpu_devices=2, timeout=3, start_timeout=100)
    mesh, index = sharding.Mesh("cpu", data=2, model=-1), distributed.process_index()
    model = sharding.shard(Model(), mesh, rules={"first": (None, "model"), "second": "model"})

    def own_half(batch):
        return distributed.shard_local([np.split(x, 2)[index] for x in batch], mesh, "data")

    if task == "train":
        x, rng = sharding.shard(np.arange(8.0).reshape(4, 2), mesh, "data"), np.random.default_rng(2)
        add_noise(x, rng)
        found = {"losses": list(losses(model, own_half, 6)), "x": x.tolist(), "next": rng.random(), "repr": repr(x)}
        report({**found, "jax": jax_sees()})
        return
    try:
        for step, _ in enumerate(losses(model, own_half, 10**9)):
            if step == 2:
                report("training")
                if task == "quit" and index == 1:
                    return
            time.sleep(0.01)
    except distributed.ProcessError as error:
        report(str(error))
        sys.exit(7)


def jax_sees():
    import jax

    return [jax.distributed.is_initialized(), jax.process_count(), len(jax.devices("cpu"))]


if __name__ == "__main__":
    main(sys.argv[1])
