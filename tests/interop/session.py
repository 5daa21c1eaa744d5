"""Reliability: packet numbers, acks, retransmission and closing. It does no I/O, and times are in seconds."""
import collections
import dataclasses
from typing import Iterator

import wire
from handshake import Handshake
from keys import EPOCH_SHIFT
from ranges import Ranges
from wire import PAIR, Code, Frame, Header, Packet, ProtocolError, Type

WINDOW_PACKETS = 16
REORDERING_PACKETS = 3
FIRST_PROBE_S = 0.01
PEER_TIMEOUT_S = 30.0
CLOSE_TRIES = 4


@dataclasses.dataclass
class Transfer:
    """Reliable frames that are acknowledged, or given up, as a group."""
    unacknowledged: int = 0
    stopped: bool = False


Reliable = tuple[Frame, Transfer]


class Session:
    def __init__(self, handshake: Handshake, now: float) -> None:
        self.ours, self.theirs = handshake.ours, handshake.theirs
        self.max_datagram = min(self.ours.max_datagram, self.theirs.max_datagram)
        self.room = self.max_datagram - wire.HEADER_BYTES - wire.TAG_BYTES  # for a packet's frames
        self.heard = False
        self.close_code: int | None = None
        self.peer_close_code: int | None = None
        self.next_request = self.credit_limit = 0  # what our `progress` says
        self.peer_next_request = self.peer_credit_limit = 0
        self._sealer, self._opener = handshake.protection()
        self._number = 0
        self._queue: collections.deque[Reliable] = collections.deque()
        self._in_flight: dict[int, list[Reliable]] = {}
        self._received = Ranges()
        self._ack_due = False
        self._closes_left = 0
        self._highest_arrived_at = self._advanced_at = self._probe_at = now
        self._probe_s = FIRST_PROBE_S

    def send(self, frame: Frame, transfer: Transfer | None = None) -> None:
        transfer = transfer or Transfer()
        transfer.unacknowledged += 1
        self._queue.append((frame, transfer))

    def send_payload(self, kind: Type, request: int, payload: bytes, transfer: Transfer, start: int = 0,
                     flags: int = 0) -> None:
        """Cuts the payload from `start` on into `data` or `response` frames."""
        step = self.room - wire.FRAME_HEADER.size - PAIR.size
        for offset in range(start, len(payload), step):
            body = PAIR.pack(request, offset) + payload[offset:offset + step]
            self.send(Frame(kind, body, flags), transfer)

    def skip_epochs(self, count: int) -> None:
        self._number = ((self._number >> EPOCH_SHIFT) + count) << EPOCH_SHIFT

    def close(self, code: int = Code.CLOSED) -> None:
        if self.close_code is None:
            self.close_code, self._closes_left, self._probe_at = code, CLOSE_TRIES, 0

    def handle_packet(self, header: Header, packet: bytes, now: float) -> list[Frame]:
        """Returns the frames that are about requests."""
        plain = self._opener.open(header, packet)
        if plain is None or header.number in self._received:
            return []
        if len(packet) > self.max_datagram:
            raise ProtocolError(f"a datagram of {len(packet)} bytes")
        self.heard = True
        self._received.add(header.number, header.number + 1)
        if header.number in self._received.parts[-1][-1:]:
            self._highest_arrived_at = now
        frames = list(wire.decode_frames(plain))
        for frame in frames:
            self._handle_frame(frame, now)
        return [frame for frame in frames if Type.SEND <= frame.type < wire.FIRST_OPTIONAL_FRAME]

    def poll_packets(self, now: float) -> Iterator[bytes]:
        timed_out = now >= self._probe_at
        if timed_out:
            self._probe_s = min(2 * self._probe_s, PEER_TIMEOUT_S / 16)
            self._probe_at = now + self._probe_s
        if self.close_code is not None:
            if timed_out and self._closes_left:
                self._closes_left -= 1
                yield self._seal([*self._report(now), Frame(Type.CLOSE, PAIR.pack(self.close_code, 0))])
        elif not self.heard:
            if timed_out:
                yield self._seal([*self._report(now), Frame(Type.PING)])
        else:
            if self._ack_due:
                yield self._seal(self._report(now))
            if not self._in_flight:
                self._advance(now)
            elif now - self._advanced_at > PEER_TIMEOUT_S:
                self.close()
            elif timed_out:
                self._resend([min(self._in_flight)])
            yield from self._fill_window()

    def _handle_frame(self, frame: Frame, now: float) -> None:
        if frame.type == Type.PING or frame.type >= wire.FIRST_RELIABLE_FRAME:
            self._ack_due = True
        elif frame.type == Type.ACK:
            self._handle_ack(wire.decode_ack(frame.body), now)
        elif frame.type == Type.PROGRESS:
            request, limit = wire.unpack(PAIR, frame.body)
            self.peer_next_request = max(self.peer_next_request, request)
            self.peer_credit_limit = max(self.peer_credit_limit, limit)
        elif frame.type == Type.CLOSE:
            self.peer_close_code, _ = wire.unpack(PAIR, frame.body)
            self._closes_left = 0
            if self.close_code is None:
                self.close_code, self._closes_left, self._probe_at = Code.CLOSED, 1, 0
        elif frame.type != Type.PADDING:
            raise ProtocolError(f"unknown frame {frame.type:#x}")

    def _handle_ack(self, ranges: list[range], now: float) -> None:
        highest = ranges[0][-1]
        if highest >= self._number:
            raise ProtocolError("an ack for a packet that was not sent")
        for number in [number for number in self._in_flight if any(number in part for part in ranges)]:
            for _, transfer in self._in_flight.pop(number):
                transfer.unacknowledged -= 1
            self._advance(now)
        self._resend([number for number in self._in_flight if number + REORDERING_PACKETS <= highest])

    def _advance(self, now: float) -> None:
        self._advanced_at, self._probe_s, self._probe_at = now, FIRST_PROBE_S, now + FIRST_PROBE_S

    def _resend(self, numbers: list[int]) -> None:
        for number in reversed(numbers):
            self._queue.extendleft(reversed(self._in_flight.pop(number)))

    def _fill_window(self) -> Iterator[bytes]:
        while self._queue and len(self._in_flight) < WINDOW_PACKETS:
            batch, room = [], self.room
            while self._queue and (size := len(self._queue[0][0].encode())) <= room:
                frame, transfer = self._queue.popleft()
                if not transfer.stopped:
                    batch.append((frame, transfer))
                    room -= size
            if batch:
                self._in_flight[self._number] = batch
                yield self._seal([frame for frame, _ in batch], wire.ACK_PROMPTLY)

    def _report(self, now: float) -> list[Frame]:
        self._ack_due = False
        frames = [Frame(Type.PROGRESS, PAIR.pack(self.next_request, self.credit_limit))]
        if self.heard:
            frames.append(wire.encode_ack(self._received.parts, int((now - self._highest_arrived_at) * 1e9)))
        return frames

    def _seal(self, frames: list[Frame], flags: int = 0) -> bytes:
        header = Header(Packet.DATA, flags, self.theirs.session, self._number)
        self._number += 1
        return self._sealer.seal(header, b"".join(frame.encode() for frame in frames))
