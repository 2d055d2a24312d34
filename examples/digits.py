"""Trains a small convolutional network on scikit-learn's 8 by 8 digits, and tests it on a quarter that it never saw."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import numhlo
from numhlo import data, nn, optim

EPOCHS = 12


def main():
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    x, unseen_x, y, unseen_y = train_test_split(images, digits.target, stratify=digits.target, random_state=0)

    rng = np.random.default_rng(0)
    model = nn.Sequential(
        nn.Conv(1, 16, 3, padding="same", bias=False, rng=rng),
        nn.BatchNorm(16, nn.relu),
        nn.Conv(16, 32, 3, nn.relu, padding="same", rng=rng),
        nn.MaxPool(2),
        nn.Flatten(),
        nn.Dropout(0.25, rng=rng),
        nn.Dense(4 * 4 * 32, 10, rng=rng),
    )
    print(nn.summary(model))

    batches = data.Loader(numhlo.to_device((x, y)), 32, shuffle=True, drop_last=True, rng=rng)
    state = nn.TrainState(model, optim.AdamW(optim.CosineDecay(5e-3, EPOCHS * len(batches))))
    nn.fit(state, nn.cross_entropy, batches, EPOCHS)

    logits = numhlo.compile(nn.eval_mode(model))(unseen_x)
    print(f"Accuracy on {len(unseen_y)} unseen digits: {nn.accuracy(np.asarray(logits), unseen_y):.1%}")


if __name__ == "__main__":
    main()
