"""NPBench's unmodified NumPy kernels, compiled with `strict=True`, beside NumPy and the suite's JAX and Numba ports.

Prints a Markdown table and draws a chart. The suite is at https://github.com/spcl/npbench. Needs the `bench` extra.
"""

import argparse
import contextlib
import copy
import importlib.util
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import numhlo

# Of several ports, the fastest that gives NumPy's result counts.
PORTS = {"JAX": ("jax", "jax_lib"), "Numba": ("numba_n", "numba_np", "numba_npr")}
COLUMNS = ("NumPy", "numhlo", "Numba", "numhlo on device", "JAX")
SETTLING = 0.15  # seconds for which the threads of BLAS and of Numba keep spinning after a call


def _function_in(file, name):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def kernel_names(suite):
    return sorted(file.stem for file in (suite / "bench_info").glob("*.json"))


def load_kernel(suite, name, preset, port="numpy"):
    """A kernel and its arguments."""
    about = json.loads((suite / "bench_info" / f"{name}.json").read_text())["benchmark"]
    stem = suite / "npbench" / "benchmarks" / about["relative_path"] / about["module_name"]
    values = dict(about["parameters"][preset])
    if setup := about.get("init"):
        made = _function_in(stem.with_suffix(".py"), setup["func_name"])(*map(values.get, setup["input_args"]))
        values.update(zip(setup["output_args"], made if isinstance(made, tuple) else [made], strict=False))
    kernel = _function_in(stem.with_name(f"{stem.name}_{port}.py"), about["func_name"])
    return kernel, [values[key] for key in about["input_args"]]


def on_host(result):
    return [
        np.asarray(each) for each in (result if isinstance(result, (tuple, list)) else [result]) if each is not None
    ]


def agree(want, got):
    if want.shape != got.shape:
        return False
    if np.allclose(got, want, rtol=1e-5, atol=1e-8, equal_nan=True):
        return True
    return np.linalg.norm(np.ravel(got - want)) < 1e-5 * np.linalg.norm(np.ravel(want))


def timed(function, args, place=copy.deepcopy, wait=lambda _: None, budget=0.3):
    """The seconds of the best warm call, and the first call's results and arguments. Each call gets a fresh copy."""
    time.sleep(SETTLING)
    times = []
    while len(times) < 3 or (len(times) < 30 and sum(times[1:]) < budget):
        own = place(args)
        wait(own)
        start = time.perf_counter()
        result = function(*own)
        wait((result, own))
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            seen = on_host(result), on_host(own)
    return min(times[1:]), *seen


def time_port(peer, port, args, results, final):
    """None if the port gives another result. JAX's return what the original writes in place."""
    if peer == "Numba":
        seconds, got, got_final = timed(port, args)
        return seconds if all(map(agree, results, got)) and all(map(agree, final, got_final)) else None
    import jax

    jax.config.update("jax_enable_x64", True)

    def place(args):
        return [jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in args]

    seconds, got, _ = timed(port, args, place, jax.block_until_ready)
    written = [new for old, new in zip(on_host(args), final, strict=True) if not np.array_equal(old, new)]
    return seconds if any(agree(want, each) for want in results + written for each in got) else None


def measure(suite, name, preset, peers):
    """Seconds by column."""
    kernel, args = load_kernel(suite, name, preset)
    if name == "heat_3d":  # its own input is a fixed point, where doing nothing is right
        args[1] += np.random.default_rng(0).random(args[1].shape)
    row, compiled = {}, numhlo.compile(kernel, strict=True)
    row["NumPy"], results, final = timed(kernel, args)
    for column, how in (("numhlo", ()), ("numhlo on device", (numhlo.to_device, numhlo.wait))):
        seconds, got, got_final = timed(compiled, args, *how)
        if len(got) == len(results) and all(map(agree, results + final, got + got_final)):
            row[column] = seconds
    for peer in peers:
        for port in PORTS[peer]:
            with contextlib.suppress(Exception):  # some ports are missing, and some no longer compile
                if seconds := time_port(peer, load_kernel(suite, name, preset, port)[0], args, results, final):
                    row[peer] = min(seconds, row.get(peer, seconds))
    return row


def gains(rows, slow, fast):
    return [row[slow] / row[fast] for row in rows.values() if slow in row and fast in row]


def draw(rows, file):
    from matplotlib import pyplot, ticker

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "numhlo", "font.size": 9}
    names = sorted(rows, key=lambda name: rows[name].get("numhlo", np.inf) / rows[name]["NumPy"])
    figure, axes = pyplot.subplots(figsize=(11, 4.8), layout="constrained")
    styles = {"Numba": ("s", "#e69f00", 18), "JAX": ("^", "#777777", 22), "numhlo": ("o", "#0072b2", 30)}
    for column, (marker, colour, size) in styles.items():
        if found := gains(rows, "NumPy", column):
            ratios = [rows[name]["NumPy"] / rows[name].get(column, np.nan) for name in names]
            label = f"{column}, {'unmodified' if column == 'numhlo' else 'ported by hand'}"
            axes.scatter(
                names, ratios, size, colour, marker=marker, label=f"{label}: {statistics.geometric_mean(found):.1f}x"
            )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(yscale="log", ylabel="Speed relative to NumPy", xlim=(-1, len(names)))
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.tick_params("x", rotation=90)
    axes.grid(alpha=0.25)
    axes.legend(title="Geometric mean")
    figure.savefig(file, metadata={"Date": None, "Creator": None} if file.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a checkout of NPBench")
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", nargs="*", choices=PORTS, default=list(PORTS))
    parser.add_argument("--chart", type=Path, default=Path("npbench.svg"))
    options = parser.parse_args()
    numhlo.set_default_device(options.device)
    print("| Kernel |", " | ".join(f"{column}, ms" for column in COLUMNS), "|\n|---|" + "--:|" * len(COLUMNS))
    rows = {}
    for name in options.kernels or kernel_names(options.suite):
        row = rows[name] = measure(options.suite, name, options.preset, options.peers)
        cells = [f"{float(f'{1e3 * row[column]:.3g}'):g}" if column in row else "-" for column in COLUMNS]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    for slow, fast in (("NumPy", "numhlo"), ("Numba", "numhlo"), ("JAX", "numhlo on device")):
        if found := gains(rows, slow, fast):
            print(f"\n{fast}: {statistics.geometric_mean(found):.2f} times {slow}, over {len(found)} kernels.")
    draw(rows, options.chart)
    if wrong := [name for name, row in rows.items() if "numhlo" not in row or "numhlo on device" not in row]:
        raise SystemExit(f"numhlo does not agree with NumPy on {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
