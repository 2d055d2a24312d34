"""Writes programs that change lists, deques, heaps, dictionaries and sets as the data says."""

import collections

import numpy as np

from writers.base import Writer

HEADING = "import bisect, heapq\nfrom collections import Counter, defaultdict, deque\n\n"
MAKERS = {
    "list": ["[]", "[1, 2.5, 3]", "list(range(4))", "[v for v in x if v > 3]", "x[:5].tolist()", "given"],
    "deque": ["deque()", "deque([4, 5, 6])", "deque(x[:3], maxlen=5)"],
    "heap": ["[]", "[(1, 0), (2, 5)]"],
    "dict": ["{}", "{1: 2, 3.0: 4}", "defaultdict(int)", "Counter(x[:6])", "table"],
    "set": ["set()", "{1, 2}", "set(x[:4])"],
    "rows": ["[[0], [1, 2]]", "[[k] for k in range(3)]", "[[7]] * 2"],
}
STEPS = {
    "list": [
        *(
            "@.append(ITEM)",
            "@.append(ITEM)",
            "@.insert(INDEX, ITEM)",
            "out.append(@.pop())",
            "out.append(@.pop(INDEX))",
        ),
        *("@[INDEX] = ITEM", "out.append(@[INDEX])", "del @[INDEX]", "@.remove(ITEM)", "out.append(@.index(ITEM))"),
        *("out.append(@.count(ITEM))", "@.sort()", "@.sort(key=lambda z: z % 3, reverse=True)", "@.reverse()"),
        *("@ = @[SLICE]", "del @[SLICE]", "@[INDEX:INDEX] = [ITEM, ITEM]", "@.extend(@[:2])", "@ = @[:3] * 2 + [ITEM]"),
        *("out.append(ITEM in @)", "bisect.insort(@, ITEM)", "out.append(max(@))", "out.append(sum(@))", "@.clear()"),
        *("out.append(@ == PEER)", "@, PEER = PEER, @", "out.append(@ is PEER)", "out.append(@ < PEER)"),
        "out.extend(a + k for k, a in enumerate(reversed(@[:3])))",
    ],
    "deque": [
        *("@.append(ITEM)", "@.appendleft(ITEM)", "out.append(@.pop())", "out.append(@.popleft())", "@.rotate(INDEX)"),
        *("out.append(@[INDEX])", "@[INDEX] = ITEM", "@.extendleft((ITEM, ITEM))", "@.remove(ITEM)", "@.reverse()"),
        *("@.insert(INDEX, ITEM)", "out.extend(@)", "del @[INDEX]"),
    ],
    "heap": [
        *("heapq.heappush(@, (ITEM, i))", "heapq.heappush(@, (ITEM, INDEX))", "out.append(heapq.heappop(@))"),
        *("out.append(heapq.heappushpop(@, (ITEM, 0)))", "out.append(heapq.heapreplace(@, (ITEM, 1)))"),
        *("@.append((ITEM, i)); heapq.heapify(@)", "out.append(@[0][0])"),
    ],
    "dict": [
        *(
            "@[KEY] = ITEM",
            "@[KEY] = ITEM",
            "@[KEY] += 1",
            "out.append(@[KEY])",
            "out.append(@.get(KEY))",
            "del @[KEY]",
        ),
        *("out.append(@.pop(KEY, -1))", "out.append(@.pop(KEY))", "out.append(@.setdefault(KEY, ITEM))", "@.clear()"),
        *("out.append(@.popitem())", "out.append(KEY in @)", "out.extend(@.values())", "out.append(len(@))"),
        *("@.update({KEY: ITEM})", "@ = @.copy()", "out.append(next(iter(@), None))", "@, PEER = PEER, @"),
    ],
    "set": [
        *("@.add(ITEM)", "@.add(ITEM)", "@.discard(ITEM)", "@.remove(ITEM)", "out.append(ITEM in @)", "@ |= {ITEM, 9}"),
        *(
            "out.extend(sorted(@))",
            "@ = @ - {ITEM}",
            "out.append(@ <= PEER)",
            "out.append(min(@))",
            "@ &= {ITEM, 1, 2, 3}",
        ),
    ],
    "rows": [
        *("@[INDEX].append(ITEM)", "@.append([ITEM])", "@.append(@[INDEX])", "out.append(@[INDEX][INDEX])"),
        *("@[INDEX] = @[INDEX][:]", "out.append(len(@.pop()))", "@[INDEX][INDEX] = ITEM", "out.append(@[0] is @[-1])"),
    ],
}


class Containers(Writer):
    def source(self):
        kinds = self.random.choices(list(MAKERS), [3, 1, 1, 2, 1, 1], k=2)
        self.names = dict(zip("pqr", [*kinds, kinds[0]], strict=True))
        self.items = self.random.sample(["v", "int(v)", "i", "v / 2", "2", "v % 2 == 0", "float(v % 3)"], 2)
        lines = ["out = []", *(f"{name} = {self.pick(*MAKERS[kind])}" for name, kind in self.names.items())]
        lines.append("for i, v in enumerate(x):")
        for _ in range(self.random.randint(2, 5)):
            step = self.step()
            if self.random.random() < 0.85:
                body = ["try:", f"    {step}", "except (IndexError, KeyError, ValueError):", "    out.append(-9)"]
            else:
                body = [step]
            lines += [f"    if (v + i) % {self.pick(2, 3, 5)} == {self.pick(0, 1)}:", *(f"        {x}" for x in body)]
        shown = ", ".join(f"sorted({name})" if kind == "set" else name for name, kind in self.names.items())
        return HEADING + "\n    ".join(["def f(x, given, table):", *lines, f"return out, {shown}"]) + "\n"

    def step(self):
        name = self.pick(*self.names)
        peer = self.pick(*(other for other, kind in self.names.items() if kind == self.names[name]))
        text = self.pick(*STEPS[self.names[name]]).replace("@", name).replace("PEER", peer)
        fillers = {
            "SLICE": ["INDEX:", ":INDEX", "INDEX:INDEX", "::2", "INDEX::-1", "INDEX:INDEX:-2"],
            "KEY": ["ITEM", "ITEM", "(ITEM, 1)"],
            "ITEM": self.items,
            "INDEX": ["0", "-1", "v - 4", "i % 3", "int(v) % 2"],
        }
        for word, options in fillers.items():
            while word in text:
                text = text.replace(word, self.pick(*options), 1)
        return text

    def arguments(self, variant):
        x = np.random.default_rng([self.seed, variant]).integers(0, 8, 40)
        return x, [5, 1, 4][variant:], collections.Counter({2: 1, 5: 3}) if self.seed % 2 else {2: 1, 5: 3}
