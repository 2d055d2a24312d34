"""Protocol buffers by field number. jaxlib ships no classes for its messages, and what we do not know must survive."""

from __future__ import annotations

from typing import Any

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Message:
    def __init__(self, data: bytes = b"") -> None:
        self._fields: dict[int, list[tuple[int, Any]]] = {}  # by number: wire types and values
        position = 0
        while position < len(data):
            key, position = _read_varint(data, position)
            value: Any
            if (kind := key & 7) == _VARINT:
                value, position = _read_varint(data, position)
            else:
                size, position = _read_varint(data, position) if kind == _BYTES else (_FIXED_SIZES[kind], position)
                value, position = data[position : position + size], position + size
            self._fields.setdefault(key >> 3, []).append((kind, value))

    @staticmethod
    def of(fields: dict[int, int | str | Message]) -> Message:
        made = Message()
        for number, value in fields.items():
            made.put(number, [value])
        return made

    def all(self, number: int) -> list[Any]:
        return [value for _, value in self._fields.get(number, ())]

    def integer(self, number: int) -> int:
        return (self.all(number) or [0])[-1]

    def integers(self, number: int) -> list[int]:
        """The items of a packed field."""
        data, position, found = b"".join(self.all(number)), 0, []
        while position < len(data):
            value, position = _read_varint(data, position)
            found.append(value)
        return found

    def text(self, number: int) -> str:
        return b"".join(self.all(number)).decode(errors="replace")

    def message(self, number: int) -> Message:
        return Message(b"".join(self.all(number)))

    def messages(self, number: int) -> list[Message]:
        return list(map(Message, self.all(number)))

    def put(self, number: int, values: list[Any]) -> None:
        self._fields[number] = []
        for value in values:
            self.add(number, value)

    def add(self, number: int, value: object) -> None:
        data = value.encode() if isinstance(value, (str, Message)) else value
        self._fields.setdefault(number, []).append((_VARINT if isinstance(data, int) else _BYTES, data))

    def encode(self) -> bytes:
        parts = []
        for number, entries in self._fields.items():
            for kind, value in entries:
                size = _varint(len(value)) if kind == _BYTES else b""
                parts += [_varint(number << 3 | kind), size, _varint(value) if kind == _VARINT else value]
        return b"".join(parts)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[position]) & 0x80:
        value, shift, position = value | (byte & 0x7F) << shift, shift + 7, position + 1
    return value | byte << shift, position + 1


def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])
