"""The plain values of the API."""
import enum
import os
from typing import NamedTuple

from tagwire import _core

DEFAULT_PORT = _core.DEFAULT_PORT


class Peer(NamedTuple):
    """Whoever is at an address. One from a completion has an identity too, and means that run of that endpoint."""
    address: int
    identity: int = 0

    @staticmethod
    def parse(text: str) -> "Peer":
        """Reads [KEY@]HOST[:PORT]. It may block to resolve a name."""
        return Peer(_core.parse_address(os.fsencode(text)))

    def __str__(self) -> str:
        return _core.format_address(self.address)


ANY_PEER = Peer(_core.ANY_ADDRESS)


class Level(enum.IntEnum):
    """What a completion promises. Each level includes those before it."""
    DEFAULT = 0
    REUSABLE = _core.LEVEL_REUSABLE
    RECEIVED = _core.LEVEL_RECEIVED
    VISIBLE = _core.LEVEL_VISIBLE
    PERSISTENT = _core.LEVEL_PERSISTENT


class Access(enum.IntFlag):
    """What a peer may do to a target or region."""
    READ = _core.ACCESS_READ
    WRITE = _core.ACCESS_WRITE
    ATOMIC = _core.ACCESS_ATOMIC
    FINISH = _core.ACCESS_FINISH


class Completion(NamedTuple):
    """How an operation has ended."""
    peer: Peer
    tag: int
    length: int  # bytes moved; for `Truncated`, the length of the whole message
    offset: int  # in a target, the lowest that was used
    immediate: int | None
    code: int  # of a target: what the peer gave to `finish`


def completion_of(fields: "_core.Fields") -> Completion:
    # This runs for every operation, and the classes' own constructors take several times as long.
    return tuple.__new__(Completion, (tuple.__new__(Peer, fields[:2]), *fields[2:]))


def nanoseconds(seconds: float) -> int:
    if not seconds >= 0:
        raise ValueError(f"{seconds} is no time; give 0 seconds or more")
    return int(min(seconds * 1e9, _core.FOREVER))
