"""Tracks what has arrived, when it may come in any order and more than once."""
from wire import ProtocolError


class Ranges:
    """A set of integers, as ascending ranges that do not touch."""

    def __init__(self) -> None:
        self.parts: list[range] = []

    def __contains__(self, number: int) -> bool:
        return any(number in part for part in self.parts)

    def add(self, start: int, stop: int) -> None:
        below = [part for part in self.parts if part.stop < start]
        above = [part for part in self.parts if part.start > stop]
        for part in self.parts[len(below):len(self.parts) - len(above)]:
            start, stop = min(start, part.start), max(stop, part.stop)
        self.parts = [*below, range(start, stop), *above]


class Assembly:
    """A payload that is put together in place."""

    def __init__(self, buffer: memoryview) -> None:
        self.buffer = buffer
        self._placed = Ranges()

    def place(self, offset: int, data: bytes) -> None:
        if offset + len(data) > len(self.buffer):
            raise ProtocolError("bytes past the end of a payload")
        self.buffer[offset:offset + len(data)] = data
        self._placed.add(offset, offset + len(data))

    @property
    def complete(self) -> bool:
        return sum(map(len, self._placed.parts)) == len(self.buffer)
