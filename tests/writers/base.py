import functools
import random


class Writer:
    """`source()` is the text of a function `f`. After it, `calls()` gives makers of arguments for `f`."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def calls(self):
        return [functools.partial(self.arguments, variant) for variant in range(2)]
