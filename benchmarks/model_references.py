"""The models of `examples/` in other libraries, as peers for `models.py` and as references for the tests."""

import numpy as np


def random_resnet_weights(rng, width=4, classes=5):
    weights = {}

    def add(name, norm, inputs, outputs, size):
        weights[f"{name}.weight"] = rng.normal(0, (inputs * size**2) ** -0.5, (outputs, inputs, size, size))
        for part, centre in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{part}"] = centre + rng.uniform(-0.3, 0.3, outputs)

    add("conv1", "bn1", 3, width, 7)
    for name, stride in _blocks():
        add(f"{name}.conv1", f"{name}.bn1", width, width * stride, 3)
        add(f"{name}.conv2", f"{name}.bn2", width * stride, width * stride, 3)
        if stride > 1:
            add(f"{name}.downsample.0", f"{name}.downsample.1", width, width * stride, 1)
        width *= stride
    weights |= {"fc.weight": rng.normal(0, width**-0.5, (classes, width)), "fc.bias": rng.normal(size=classes)}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _blocks():
    return [(f"layer{stage}.{i}", 2 if stage > 1 and i == 0 else 1) for stage in (1, 2, 3, 4) for i in (0, 1)]


def _resnet(weights, x, layer, relu, pool):
    """On images with channels first."""
    x = pool(relu(layer(x, "conv1", "bn1", 2)))
    for name, stride in _blocks():
        inner = relu(layer(x, f"{name}.conv1", f"{name}.bn1", stride))
        shortcut = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride) if stride > 1 else x
        x = relu(layer(inner, f"{name}.conv2", f"{name}.bn2", 1) + shortcut)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def _statistics(weights, norm):
    return [weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]


def resnet_in_torch(weights):
    import torch
    from torch.nn import functional

    weights = {name: torch.tensor(array) for name, array in weights.items()}

    def layer(x, name, norm, stride):
        kernel = weights[f"{name}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        return functional.batch_norm(x, *_statistics(weights, norm))

    @torch.no_grad()
    def classify(images):
        x = torch.from_numpy(images).permute(0, 3, 1, 2)
        return _resnet(weights, x, layer, torch.relu, lambda x: functional.max_pool2d(x, 3, 2, 1)).numpy()

    return classify


def resnet_in_jax(weights):
    """The weights are constants, so XLA lays them out once."""
    import jax
    from jax import lax

    def layer(x, name, norm, stride):
        kernel = weights[f"{name}.weight"]
        x = lax.conv_general_dilated(x, kernel, (stride, stride), [(kernel.shape[-1] // 2,) * 2] * 2)
        mean, variance, scale, bias = (part[:, None, None] for part in _statistics(weights, norm))
        return (x - mean) * (scale / np.sqrt(variance + 1e-5)) + bias

    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])

    classify = jax.jit(lambda images: _resnet(weights, images.transpose(0, 3, 1, 2), layer, jax.nn.relu, pool))
    return lambda images: np.asarray(classify(images))


def random_gpt2_weights(rng, width=16, vocabulary=50):
    """The weights and the configuration."""
    shapes = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    shapes |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    shapes = {f"h.{layer}.{name}": shape for layer in range(2) for name, shape in shapes.items()} | {"ln_f": (width,)}
    sizes = {f"{name}.bias": shape[-1:] for name, shape in shapes.items()}
    sizes |= {f"{name}.weight": shape for name, shape in shapes.items()}
    sizes |= {"wte.weight": (vocabulary, width), "wpe.weight": (128, width)}
    weights = {name: rng.standard_normal(size, np.float32) for name, size in sizes.items()}
    return {name: x * (0.02 if "bias" in name else 0.5) for name, x in weights.items()}, {"n_layer": 2, "n_head": 2}


def gpt2_in_jax(weights, config):
    import jax
    import jax.numpy as jnp

    heads, layers = config["n_head"], range(config["n_layer"])

    def next_token(weights, tokens, start, cache):
        def dense(x, name):
            return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def norm(x, name):
            return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

        positions, updated = start + jnp.arange(len(tokens)), []
        x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
        for layer, pair in zip(layers, cache, strict=True):
            mixed = dense(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn").reshape(len(x), 3, heads, -1)
            query, *new = mixed.transpose(1, 2, 0, 3)
            keys, values = (jax.lax.dynamic_update_slice(a, b, (0, start, 0)) for a, b in zip(pair, new, strict=True))
            updated.append((keys, values))
            scores = query @ keys.mT / query.shape[-1] ** 0.5
            shares = jax.nn.softmax(scores, where=jnp.arange(keys.shape[1]) <= positions[:, None])
            x += dense((shares @ values).swapaxes(0, 1).reshape(x.shape), f"h.{layer}.attn.c_proj")
            x += dense(jax.nn.gelu(dense(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")), f"h.{layer}.mlp.c_proj")
        return jnp.argmax(weights["wte.weight"] @ norm(x[-1], "ln_f")), updated

    def generate(weights, prompt, count):
        def step(state, position):
            state = next_token(weights, state[0][None], position, state[1])
            return state, state[0]

        empty = jnp.zeros((heads, len(prompt) + count, weights["wte.weight"].shape[1] // heads))
        first = next_token(weights, prompt, 0, [(empty, empty) for _ in layers])
        return jnp.append(first[0], jax.lax.scan(step, first, len(prompt) + jnp.arange(count - 1))[1])

    compiled, on_device = jax.jit(generate, static_argnums=2), jax.device_put(weights)
    return lambda prompt, count: np.asarray(compiled(on_device, prompt, count))
