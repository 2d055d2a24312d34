"""The state of lists, dictionaries and objects, whether the trace made them or the caller did."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from numhlo.staging.values.objects import MISSING, UNREAD, Choice, LazySlot, Mutable
from numhlo.staging.values.structure import Realiser, Staged
from numhlo.tracer.state import Slot, refusal
from numhlo.tracer.terms import Term


class ListSlot(Slot):
    """A tuple of items. A leading `UNREAD` stands for all that the caller's list held, so appending reads nothing."""

    __slots__ = ("frozen", "initial", "load")

    def __init__(self, items: tuple[Staged, ...], born: int, load: Callable[[], tuple[Any, ...]] | None = None) -> None:
        super().__init__(items, born, catchable=True)
        self.load = load
        self.initial: tuple[Staged, ...] | None = None
        self.frozen = ""  # why a change cannot be compiled, if it cannot

    def set(self, value: Staged) -> None:
        if self.frozen:
            raise refusal(self.frozen)
        super().set(value)

    def is_written(self) -> bool:
        def are_same(items: tuple[Staged, ...] | None) -> bool:
            return items is not None and len(items) == len(self.value) and all(map(operator.is_, items, self.value))

        return not (type(self.value) is tuple and (are_same((UNREAD,)) or are_same(self.initial)))

    def resolve(self, value: Any) -> Staged:
        if type(value) is Choice:
            return Choice([(when, self.resolve(option)) for when, option in value.options])
        unread = self.initial is not None and type(value) is tuple and value and value[0] is UNREAD
        return self.initial + value[1:] if unread else value


class Rows(list[object]):
    """Real items that stand in the place of one item of a `ListValue`."""


def real_items(items: Sequence[object]) -> list[object]:
    return list(itertools.chain.from_iterable(item if type(item) is Rows else [item] for item in items))


class ListValue(Mutable):
    stands_for = list

    def __init__(self, items: Iterable[Staged], term: Term | None = None, example: Any = None) -> None:
        super().__init__(term, example)
        self.contents = ListSlot(tuple(items), self.born)

    def items(self) -> Any:
        """The tuple of items, or a choice of such tuples."""
        contents = self.contents
        if contents.load is not None and contents.initial is None:
            contents.initial = contents.load()
        return contents.resolve(contents.get())

    def slots(self) -> Iterable[Slot]:
        return [self.contents]

    def take_apart(self) -> tuple[Hashable, Sequence[Staged]]:
        return self.contents.frozen, [self.contents.value]

    @classmethod
    def put_together(cls, tag: str | None, parts: Sequence[Staged]) -> ListValue:
        made = cls(())
        made.contents.value, made.contents.frozen = parts[0], tag or ""
        return made

    @classmethod
    def realiser(cls, tag: Hashable) -> Realiser:
        return real_items


class Entries(Mutable):
    """Slots by key, made on demand. For the caller's objects, `load` reads a key's value on entry."""

    def __init__(self, term: Term | None = None, example: Any = None, load: Callable[[Any], Any] | None = None) -> None:
        super().__init__(term, example)
        self.entries: dict[Any, Slot] = {}
        self._load = load

    def slot(self, key: Staged) -> Slot:
        if key not in self.entries:
            load = self._load
            self.entries[key] = LazySlot(lambda: load(key)) if load else Slot(MISSING, self.born, catchable=True)
            self.entries[key].visible |= self.visible
        return self.entries[key]

    def slots(self) -> Iterable[Slot]:
        return self.entries.values()

    def is_written(self) -> bool:
        return any(slot.is_written() for slot in self.entries.values())

    def assign(self, key: Staged, value: Staged) -> None:
        """A new key goes last, even if it was looked for earlier."""
        slot = self.slot(key)
        if slot.value is MISSING or slot.value is UNREAD:
            self.entries[key] = self.entries.pop(key)
        slot.set(value)

    def fill(self, keys: Iterable[Staged], values: Iterable[Staged]) -> None:
        for key, value in zip(keys, values, strict=True):
            self.slot(key).value = value


class DictValue(Entries):
    stands_for: type = dict

    def __init__(self, term: Term | None = None, example: Any = None, load: Callable[[Any], Any] | None = None) -> None:
        super().__init__(term, example, load)
        self.added = Slot((), self.born, catchable=True)  # a `DictKey` for each that the trace has inserted, in order

    @classmethod
    def of(cls, pairs: dict[Any, Any]) -> DictValue:
        return cls.put_together(tuple(map(DictKey, pairs)), list(pairs.values()))

    def slots(self) -> Iterable[Slot]:
        return [*super().slots(), self.added]

    def take_apart(self) -> tuple[Hashable, Sequence[Staged]] | None:
        keys = self.added.value
        if type(keys) is not tuple or not all(type(key) is DictKey for key in keys):
            return None
        return keys, [self.entries[key.key].value for key in keys]

    @classmethod
    def put_together(cls, tag: tuple[DictKey, ...], parts: Sequence[Staged]) -> DictValue:
        made = cls()
        made.fill((key.key for key in tag), parts)
        made.added.value = tag
        return made

    @classmethod
    def realiser(cls, tag: Sequence[DictKey]) -> Realiser:
        return lambda *values: cls.stands_for(zip((key.key for key in tag), values, strict=True))


class OrderedDictValue(DictValue):
    stands_for = OrderedDict


class DictKey:
    """Keeps a dictionary's key concrete through merges, which would turn differing numbers into tracers."""

    def __init__(self, key: Staged) -> None:
        self.key = key

    def __eq__(self, other: object) -> bool:
        return type(other) is DictKey and type(self.key) is type(other.key) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class ObjectValue(Entries):
    """An instance of a class, or the attributes of a class or function."""

    def __init__(
        self, cls: type, term: Term | None = None, example: Any = None, load: Callable[[Any], Any] | None = None
    ) -> None:
        super().__init__(term, example, load)
        self.stands_for = cls

    def take_apart(self) -> tuple[Hashable, Sequence[Staged]]:
        present = {key: slot.value for key, slot in self.entries.items() if slot.value is not MISSING}
        return (self.stands_for, tuple(present)), list(present.values())

    @classmethod
    def put_together(cls, tag: tuple[type, Sequence[str]], parts: Sequence[Staged]) -> ObjectValue:
        made = cls(tag[0])
        made.fill(tag[1], parts)
        return made

    @classmethod
    def realiser(cls, tag: tuple[type[object], Sequence[str]]) -> Realiser:
        def instance(*values: object) -> object:
            made = tag[0].__new__(tag[0])
            vars(made).update(zip(tag[1], values, strict=True))
            return made

        return instance
