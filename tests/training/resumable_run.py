"""A run that resumes from its checkpoint. As a script, it is killed halfway through writing its third one."""

import itertools
import os
import signal
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

from numhlo import data, nn, optim


def train(path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24, 3)).astype(np.float32)
    model = nn.Sequential(
        nn.Dense(3, 5, bias=False, rng=rng), nn.BatchNorm(5, nn.relu), nn.Dropout(0.3, rng=rng), nn.Dense(5, 3, rng=rng)
    )
    state = nn.TrainState(model, optim.AdamW(optim.CosineDecay(0.05, 15)))
    run = {"state": state, "rng": rng, "epoch": 0}
    if path.exists():
        nn.load_checkpoint(path, run)
    while run["epoch"] < 5:
        yield nn.fit(state, nn.mse_loss, data.Loader((x, x * x), 8, shuffle=True, rng=rng), progress=False).tolist()
        run["epoch"] += 1
        state.optimiser.weight_decay *= 10
        nn.save_checkpoint(path, run)


if __name__ == "__main__":
    saves, save_file = itertools.count(1), safetensors.numpy.save_file

    def save_or_die(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if next(saves) == 3:
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    safetensors.numpy.save_file = save_or_die
    for losses in train(Path(sys.argv[1])):
        print(losses, flush=True)
