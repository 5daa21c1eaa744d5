"""The layout of packets and frames, as docs/protocol.md gives it."""
import enum
import struct
from typing import Iterator, NamedTuple

VERSION = 1
NO_SECURITY = 0x80  # in an `initiate`'s flags
ACK_PROMPTLY = 0x01  # in a `data` packet's flags
HEADER_BYTES = 16
TAG_BYTES = 16
FRAME_HEADER = struct.Struct("<BBH")
FIRST_RELIABLE_FRAME = 0x10
FIRST_OPTIONAL_FRAME = 0x80
SEND_OVERHEAD = 512  # what an eager send costs beyond its length

PAIR = struct.Struct("<QQ")  # the start of most frames
OUTCOME = struct.Struct("<QII")  # `done` and `result`
ACK_TOP = struct.Struct("<QIII")
ACK_RANGE = struct.Struct("<II")
PARAMETERS = struct.Struct("<QQQQIII")

# A head's flags. The last two bits mean one thing for RMA and another for sends.
LEVEL_MASK, HAS_OFFSET, HAS_LENGTH, HAS_IMMEDIATE = 0x03, 0x04, 0x08, 0x10
MORE = UNTAGGED = 0x20
WAIT = HEADER_ONLY = 0x40


class ProtocolError(Exception):
    """An authentic packet broke the protocol."""


class Packet(enum.IntEnum):
    INITIATE, RESPOND, CONFIRM, DATA, REJECT = range(1, 6)


class Reason(enum.IntEnum):
    UNKNOWN_SESSION, WRONG_KEY, VERSION, BUSY, WRONG_SECURITY, NOT_ALLOWED, COOKIE = range(1, 8)


class Type(enum.IntEnum):
    PADDING, PING, ACK, CLOSE, PROGRESS = range(5)
    SEND, WRITE, READ, FINISH = range(0x10, 0x14)
    DATA, CANCEL, DONE = range(0x20, 0x23)
    RESPONSE, RESULT, PULL, HOLD = range(0x30, 0x34)


class Code(enum.IntEnum):
    OK, NO_TARGET, ACCESS_DENIED, OUT_OF_BOUNDS, OVERLOADED, REVOKED, EXPIRED = range(7)
    DECLINED, ABORTED, NOT_SUPPORTED, CLOSED, PROTOCOL_ERROR, IDLE = range(7, 13)


class Level(enum.IntEnum):
    REUSABLE, RECEIVED, VISIBLE, PERSISTENT = range(4)


def unpack(layout: struct.Struct, data: bytes, offset: int = 0) -> tuple[int, ...]:
    if len(data) < offset + layout.size:
        raise ProtocolError(f"{len(data)} bytes are too few for {layout.format} at {offset}")
    return layout.unpack_from(data, offset)


class Header(NamedTuple):
    type: int
    flags: int
    session: int
    number: int = 0

    def encode(self) -> bytes:
        return PAIR.pack(self.type | self.flags << 8 | self.session << 16, self.number)

    @staticmethod
    def decode(packet: bytes) -> "Header":
        word, number = unpack(PAIR, packet)
        return Header(packet[0], packet[1], word >> 16, number)


class Parameters(NamedTuple):
    session: int = 0
    current_session: int = 0
    incarnation: int = 0
    features: int = 0
    max_datagram: int = 1472
    max_requests: int = 1024
    max_eager: int = 16384


class Frame(NamedTuple):
    type: int
    body: bytes = b""
    flags: int = 0

    def encode(self) -> bytes:
        return FRAME_HEADER.pack(self.type, self.flags, len(self.body)) + self.body


def decode_frames(data: bytes) -> Iterator[Frame]:
    start = 0
    while start < len(data):
        kind, flags, length = unpack(FRAME_HEADER, data, start)
        start += FRAME_HEADER.size + length
        if start > len(data):
            raise ProtocolError("a frame runs past its packet")
        yield Frame(kind, data[start - length:start], flags)


class Head(NamedTuple):
    type: int
    id: int
    tag: int
    flags: int
    offset: int
    length: int
    immediate: int | None

    @property
    def level(self) -> int:
        return self.flags & LEVEL_MASK

    def encode(self, payload: bytes) -> Frame:
        fields = {HAS_OFFSET: self.offset or None,
                  HAS_LENGTH: None if self.length == len(payload) else self.length,
                  HAS_IMMEDIATE: self.immediate}
        present = {flag: value for flag, value in fields.items() if value is not None}
        body = struct.pack(f"<{2 + len(present)}Q", self.id, self.tag, *present.values())
        return Frame(self.type, body + payload, self.flags | sum(present))

    @staticmethod
    def decode(frame: Frame) -> tuple["Head", bytes]:
        named = [flag for flag in (HAS_OFFSET, HAS_LENGTH, HAS_IMMEDIATE) if frame.flags & flag]
        layout = struct.Struct(f"<{2 + len(named)}Q")
        request, tag, *values = unpack(layout, frame.body)
        fields, payload = dict(zip(named, values)), frame.body[layout.size:]
        return Head(frame.type, request, tag, frame.flags, fields.get(HAS_OFFSET, 0),
                    fields.get(HAS_LENGTH, len(payload)), fields.get(HAS_IMMEDIATE)), payload


def encode_ack(received: list[range], delay_ns: int) -> Frame:
    """`received` is in ascending order. The socket does not report ECN marks, so their count is 0."""
    top, *rest = reversed(received[-32:])
    body = ACK_TOP.pack(top[-1], min(delay_ns, 2**32 - 1), 0, len(top) - 1)
    for above, numbers in zip([top, *rest], rest):
        body += ACK_RANGE.pack(above[0] - numbers[-1], len(numbers) - 1)
    return Frame(Type.ACK, body)


def decode_ack(body: bytes) -> list[range]:
    """The acknowledged numbers, from the top."""
    highest, _, _, span = unpack(ACK_TOP, body)
    ranges = [range(highest - span, highest + 1)]
    for start in range(ACK_TOP.size, len(body), ACK_RANGE.size):
        step, span = unpack(ACK_RANGE, body, start)
        if step < 2:
            raise ProtocolError("an ack's ranges touch")
        highest = ranges[-1].start - step
        ranges.append(range(highest - span, highest + 1))
    if len(ranges) > 32 or ranges[-1].start < 0:
        raise ProtocolError("an ack has too many ranges, or goes below 0")
    return ranges


def decode_outcome(body: bytes) -> tuple[range, int]:
    """The request ids of a `done` or `result`, and their code."""
    first, count, code = unpack(OUTCOME, body)
    if count > 1024:
        raise ProtocolError(f"one outcome for {count} requests")
    return range(first, first + count), code
