"""Where each program comes from, and how its modules are imported from a checkout."""

import contextlib
import importlib
import json
import linecache
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

COMMITS = {
    "7ossam81/EvoloPy": "ce97ecf57b2b7399d3fe5519eb792bd7353fa1bb",
    "alyssaq/hough_transform": "b368337699513c29cea5c5899afd49a4b849c869",
    "AtsushiSakai/PythonRobotics": "b38c510e083d69a5755d98d0680bd50f3d9a91fa",
    "barbagroup/CFDPython": "92c8220070824e95402d83f193c4e496f4308dcb",
    "ClayFlannigan/icp": "167cc4adc442487d2b1b331e18818a6f4d779d49",
    "ctgk/PRML": "b60a6853962df1ae1f12a9d676cfcd8edfe7fd38",
    "CyberAgentAILab/cmaes": "d4d96d98d6ab23e2ee86b6922b19eae5b4cb8f6e",
    "ddbourgin/numpy-ml": "b0359af5285fbf9699d64fd5ec059493228af03e",
    "eriklindernoren/ML-From-Scratch": "a2806c6732eee8d27762edd6d864e0c179d8e9e8",
    "flaport/fdtd": "a0ff3a9891eda5c638061ea785b3a607dda6d0de",
    "guofei9987/scikit-opt": "adfd8e5a719074d7980af8663ce0e95745cc40ad",
    "jameslyons/python_speech_features": "e280ac2b5797a3445c34820b0110885cd6609e5f",
    "jaymody/picoGPT": "817292baea75f194fb0bb8ba2aa5f947af4e45ee",
    "JustGlowing/minisom": "2eb8bd75596c57dd6260d4f0feef839bc0d22d07",
    "margaret/seam-carver": "5d0af60dfa96423c224275973484626ae93a1fb9",
    "matousc89/padasip": "17bfe965b7f6c03b499a5087a1813b18954c2898",
    "Mayitzin/ahrs": "eb99143523ac8b83585218707fffb9f31c693528",
    "NxRLab/ModernRobotics": "cbd41fdf0bf75dbd5e986d832ae14226964ff0ac",
    "oreilly-japan/deep-learning-from-scratch": "07b11618cdb5d5f78ad45464de0730efc07b0a4a",
    "pmocz/finitevolume-python": "e55d71025371a80a13ccf10f36db133af9e3d77d",
    "pmocz/nbody-python": "980b2ab41e673b8a793751b32c85290f3c02f10e",
    "pollen-robotics/dtw": "74d9e55621cd4507e88bffa2c777b80fad86f954",
    "pvigier/perlin-numpy": "5e26837db14042e51166eb6cad4c0df2c1907016",
    "rbgirshick/py-faster-rcnn": "781a917b378dbfdedb45b6a56189a31982da1b43",
    "rlabbe/filterpy": "3b51149ebcff0401ff1e10bf08ffca7b6bbc4a33",
    "rougier/from-python-to-numpy": "8a5f0d9973fe7513ef8463291ec71bf0f2453688",
    "rushter/MLAlgorithms": "8fb8bb4282f37ad797052930dc12d0faace7bdb6",
    "ShangtongZhang/reinforcement-learning-an-introduction": "96bc203617a70eba6b7784a8f876aaf218b2c914",
    "studywolf/pydmps": "cdc1ef1ab1276c5260c72018793b4cb5d4da3cfe",
    "TheAlgorithms/Python": "f5988cc09713315817df6a7e327e258013a94440",
    "veeresht/CommPy": "9aecd7c598e1b3b868fd9d8a1d04e207b39487ad",
}


@dataclass
class Call:
    """What a driver returns: the function to compile, and its arguments. A method takes its object as the first."""

    function: Callable
    args: tuple
    kwargs: dict = field(default_factory=dict)
    unsteady: tuple[str, ...] = ()  # attributes that hold the time, or hang on the last bit of a sum
    precision: type = float  # the narrowest that the results have passed through, if narrower than their own
    prepare: Callable = lambda *args: None  # runs, untimed, on each copy of the arguments


@dataclass
class Program:
    repository: str
    driver: Callable[["Checkout"], Call]

    @property
    def folder_name(self):
        return self.repository.replace("/", "+")

    @property
    def url(self):
        return f"https://github.com/{self.repository}/tree/{COMMITS[self.repository]}"


PROGRAMS: dict[str, Program] = {}


def program(repository):
    """Register a driver under its own name."""

    def register(driver):
        PROGRAMS[driver.__name__] = Program(repository, driver)
        return driver

    return register


@dataclass
class Checkout:
    root: Path

    def module(self, name, folder="."):
        """Import a module, with a folder of the checkout on the path."""
        sys.path.insert(0, str(self.root / folder))
        return importlib.import_module(name)

    def skip_init(self, *packages):
        """Let these packages' modules be imported without `__init__.py`, which needs libraries that they do not."""
        for name in packages:
            sys.modules[name] = package = types.ModuleType(name)
            package.__path__ = [str(self.root.joinpath(*name.split(".")))]

    def notebook(self, path, cells):
        """A module made by running the first code cells of a notebook, without their magic commands."""
        every = json.loads((self.root / path).read_text(encoding="utf-8"))["cells"]
        code = "\n".join(["".join(cell["source"]) for cell in every if cell["cell_type"] == "code"][:cells])
        lines = [line + "\n" for line in code.splitlines() if not line.startswith("%")]
        name, module = f"<cells of {path}>", types.ModuleType("notebook")
        linecache.cache[name] = (len(code), None, lines, name)  # where IPython too keeps a cell's source
        exec(compile("".join(lines), name, "exec"), vars(module))
        return module


@contextlib.contextmanager
def opened(root):
    """A checkout whose modules are forgotten afterwards, since several have a `utils` of their own."""
    path, known = sys.path.copy(), set(sys.modules)
    try:
        yield Checkout(root)
    finally:
        for name in [name for name in sys.modules if name not in known and _is_under(root, sys.modules[name])]:
            del sys.modules[name]
        sys.path[:] = path


def _is_under(root, module):
    about = getattr(module, "__dict__", {})
    places = [about["__file__"]] if about.get("__file__") else about.get("__path__", ())
    return any(Path(place).is_relative_to(root) for place in places)
