"""Adds the user's functions and lines to a recorded profile, from the HLO that the profile itself holds."""

from __future__ import annotations

import functools
import os

from numhlo.api.profiling.wire import Message
from numhlo.errors import Location

# Field numbers of XLA's xplane.proto.
PLANES, ID, NAME = 1, 1, 2
LINES, EVENT_KINDS, STAT_KINDS = 3, 4, 5  # of a plane; the last two are maps
KEY, VALUE = 1, 2  # of a map's entry
LINE_START, EVENTS = 3, 4
OFFSET, DURATION, EVENT_STATS = 2, 3, 4  # of an event, whose `ID` is that of its kind
DISPLAY_NAME, KIND_STATS = 4, 5
UNSIGNED, SIGNED, TEXT, BYTES, REFERENCE = 3, 4, 5, 6, 7  # the values of a stat
# And of hlo.proto.
MODULE, COMPUTATIONS, FRAME_INDEX = 1, 3, 17
INSTRUCTIONS, COMPUTATION_ID = 2, 5
INSTRUCTION_NAME, METADATA, CALLED, FRAME_ID = 1, 7, 38, 15
FILES, FUNCTIONS, PLACES, FRAMES = 1, 2, 3, 4


def with_user_names(recorded: bytes) -> bytes:
    space = Message(recorded)
    planes = list(map(_Plane, space.messages(PLANES)))
    programs = {
        kind.text(NAME): _ProfiledProgram(data)
        for plane in planes
        if plane.message.text(NAME) == "/host:metadata"
        for kind in plane.event_kinds.values()
        for stat in kind.messages(KIND_STATS)
        for data in stat.all(BYTES)
    }
    space.put(PLANES, [plane.named(programs) for plane in planes])
    return space.encode()


class _ProfiledProgram:
    """Parsed only if it ran: a profile holds every program of the process."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @functools.cached_property
    def lines(self) -> dict[str, list[Location]]:
        """By instruction: its own line, then those of all that it calls or has fused."""
        module = Message(self._data).message(MODULE)
        index = module.message(FRAME_INDEX)
        files, functions = ([name.decode(errors="replace") for name in index.all(x)] for x in (FILES, FUNCTIONS))
        places = [
            Location(files[x.integer(1) - 1], x.integer(3), functions[x.integer(2) - 1]) for x in index.messages(PLACES)
        ]
        frames = [places[frame.integer(1) - 1] for frame in index.messages(FRAMES)]
        found: dict[str, list[Location]] = {}
        inside: dict[int, list[Location]] = {}
        for computation in module.messages(COMPUTATIONS):  # each comes after those that it calls
            for instruction in computation.messages(INSTRUCTIONS):
                frame = instruction.message(METADATA).integer(FRAME_ID)
                own = [frames[frame - 1]] if 0 < frame <= len(frames) and frames[frame - 1].line else []
                lines = own + [line for called in instruction.integers(CALLED) for line in inside.get(called, ())]
                found[instruction.text(INSTRUCTION_NAME)] = list(dict.fromkeys(lines))
                inside.setdefault(computation.integer(COMPUTATION_ID), []).extend(dict.fromkeys(lines))
        return found


class _Plane:
    def __init__(self, message: Message) -> None:
        self.message = message
        self.event_kinds = {entry.integer(KEY): entry.message(VALUE) for entry in message.messages(EVENT_KINDS)}
        self._stat_names = {x.integer(KEY): x.message(VALUE).text(NAME) for x in message.messages(STAT_KINDS)}
        self._new_kinds: dict[tuple[str, ...], int] = {}
        self._first_new = max([0, *self.event_kinds]) + 1
        self._source_stat = max([0, *self._stat_names]) + 1

    def named(self, programs: dict[str, _ProfiledProgram]) -> Message:
        """The plane, with each operation shown under its line, and with a track that has a span for each call."""
        lines = self.message.messages(LINES)
        calls: dict[tuple[str, object], list[tuple[int, int, int]]] = {}
        for number, line in enumerate(lines):
            events = line.messages(EVENTS)
            for event in events:
                stats = self._stats(event)
                if "hlo_op" in stats and "hlo_module" in stats:
                    self._name_operation(event, stats, programs)
                    start = line.integer(LINE_START) * 1000 + event.integer(OFFSET)
                    run = str(stats["hlo_module"]), stats.get("run_id", stats.get("correlation_id"))
                    calls.setdefault(run, []).append((start, start + event.integer(DURATION), number))
            line.put(EVENTS, events)
        if calls:
            self.message.put(LINES, [*self._tracks(calls, lines), *lines])
            self.message.add(STAT_KINDS, _entry(self._source_stat, {NAME: "source"}))
        return self.message

    def _stats(self, event: Message) -> dict[str, object]:
        def value(stat: Message) -> object:
            if stat.all(REFERENCE):
                return self._stat_names.get(stat.integer(REFERENCE))
            return stat.text(TEXT) or stat.integer(UNSIGNED) or stat.integer(SIGNED)

        return {self._stat_names.get(stat.integer(ID), ""): value(stat) for stat in event.messages(EVENT_STATS)}

    def _kind(self, name: str, shown: str = "") -> int:
        if (name, shown) not in self._new_kinds:
            number = self._new_kinds[name, shown] = self._first_new + len(self._new_kinds)
            self.message.add(EVENT_KINDS, _entry(number, {NAME: name, DISPLAY_NAME: shown}))
        return self._new_kinds[name, shown]

    def _name_operation(self, event: Message, stats: dict[str, object], programs: dict[str, _ProfiledProgram]) -> None:
        program = programs.get(f"{stats['hlo_module']}({stats.get('program_id')})")
        if program and (lines := program.lines.get(str(stats["hlo_op"]))):
            name, first = self.event_kinds[event.integer(ID)].text(NAME), lines[0]
            event.put(ID, [self._kind(name, f"{first.function} ({os.path.basename(first.file)}:{first.line}) {name}")])
            source = "\n".join(f"{line} in {line.function}" for line in sorted(lines))
            event.add(EVENT_STATS, Message.of({ID: self._source_stat, TEXT: source}))

    def _tracks(
        self, calls: dict[tuple[str, object], list[tuple[int, int, int]]], lines: list[Message]
    ) -> list[Message]:
        """A call lasts from its first operation to its last, and goes on the track of the thread that began it."""
        tracks: dict[int, Message] = {}
        for (name, _), operations in calls.items():
            start, _, number = min(operations)
            origin, taken = lines[number].integer(LINE_START), {line.integer(ID) for line in (*lines, *tracks.values())}
            if number not in tracks:
                free = next(each for each in range(1, len(taken) + 2) if each not in taken)
                tracks[number] = Message.of({ID: free, NAME: "compiled calls", LINE_START: origin})
            duration = max(end for _, end, _ in operations) - start
            tracks[number].add(
                EVENTS, Message.of({ID: self._kind(name), OFFSET: start - origin * 1000, DURATION: duration})
            )
        return list(tracks.values())


def _entry(number: int, fields: dict[int, int | str | Message]) -> Message:
    return Message.of({KEY: number, VALUE: Message.of({ID: number, **fields})})
