"""An endpoint with one peer: it runs handshakes, and routes packets to their session. It does no I/O."""
import secrets
from typing import Iterator

import wire
from handshake import KEY_BYTES, MIN_INITIATE_BYTES, Handshake
from inbound import Inbound
from outbound import Outbound
from session import Session
from wire import Code, Header, Packet, Parameters, ProtocolError, Reason, Type

FIRST_RETRY_S = 0.002
LAST_RETRY_S = 0.25
REFUSAL_GRACE_S = 0.5


def _random_id() -> int:
    return 1 + secrets.randbelow(2**48 - 1)


class Connection:
    """A session, and the requests in both its directions."""

    def __init__(self, handshake: Handshake, now: float) -> None:
        self.session = Session(handshake, now)
        self.outbound = Outbound(self.session)
        self.inbound = Inbound(self.session)

    def handle_packet(self, header: Header, packet: bytes, now: float) -> None:
        """A `ProtocolError` closes the session, and is passed on."""
        try:
            for frame in self.session.handle_packet(header, packet, now):
                if frame.type not in list(Type):
                    raise ProtocolError(f"unknown frame {frame.type:#x}")
                if self.session.close_code is not None:
                    return
                if frame.type >= Type.RESPONSE:
                    self.outbound.handle_frame(frame)
                else:
                    self.inbound.handle_frame(frame)
        except ProtocolError:
            self.session.close(Code.PROTOCOL_ERROR)
            raise

    def poll_packets(self, now: float) -> Iterator[bytes]:
        self.outbound.settle()
        self.inbound.settle()
        return self.session.poll_packets(now)


class Endpoint:
    """A cluster key of None means no security."""

    def __init__(self, cluster_key: bytes | None, parameters: Parameters = Parameters()) -> None:
        self.connection: Connection | None = None
        self.failure: Reason | None = None  # why `connect` gave up
        self.cookie = 0  # if set, an `initiate` must bring it
        self._cluster_key = cluster_key
        self._flags = wire.VERSION | (0 if cluster_key else wire.NO_SECURITY)
        self._static_key = secrets.token_bytes(KEY_BYTES)
        self._parameters = parameters._replace(incarnation=parameters.incarnation or secrets.randbits(64))
        self._dialling: Handshake | None = None
        self._answering: dict[bytes, Handshake] = {}  # by their `initiate`
        self._refusal: tuple[Reason, float] | None = None  # and when to believe it
        self._retry_at = self._retry_s = 0.0
        self._answers: list[bytes] = []

    def connect(self, cookie: int = 0) -> None:
        initiate = Header(Packet.INITIATE, self._flags, _random_id(), cookie)
        self._dialling = self._handshake(True, initiate, initiate.session)
        self._dialling.write(Packet.INITIATE)
        self._retry_at, self._retry_s = 0, FIRST_RETRY_S

    def handle_packet(self, packet: bytes, now: float) -> None:
        if len(packet) < wire.HEADER_BYTES:
            return
        header = Header.decode(packet)
        handlers = {Packet.INITIATE: self._handle_initiate, Packet.RESPOND: self._handle_respond,
                    Packet.CONFIRM: self._handle_confirm, Packet.DATA: self._handle_data,
                    Packet.REJECT: self._handle_reject}
        if header.type in handlers:
            handlers[Packet(header.type)](header, packet, now)

    def poll_packets(self, now: float) -> Iterator[bytes]:
        while self._answers:
            yield self._answers.pop(0)
        if self._refusal and now >= self._refusal[1]:
            self.failure, self._refusal, self._dialling = self._refusal[0], None, None
        if self._dialling and now >= self._retry_at:
            self._retry_at, self._retry_s = now + self._retry_s, min(2 * self._retry_s, LAST_RETRY_S)
            yield self._dialling.packet
        if self.connection:
            yield from self.connection.poll_packets(now)

    def _handshake(self, initiator: bool, initiate: Header, session: int) -> Handshake:
        live = self._live_session()
        ours = self._parameters._replace(session=session, current_session=live.ours.session if live else 0)
        return Handshake(initiator, initiate, self._cluster_key, self._static_key, ours)

    def _live_session(self) -> Session | None:
        if self.connection and self.connection.session.close_code is None:
            return self.connection.session
        return None

    def _handle_initiate(self, header: Header, packet: bytes, now: float) -> None:
        if len(packet) < MIN_INITIATE_BYTES:
            return
        if header.flags & ~wire.NO_SECURITY != wire.VERSION:
            return self._reject(header, Reason.VERSION)
        if header.flags != self._flags:
            return self._reject(header, Reason.WRONG_SECURITY)
        if self.cookie and header.number != self.cookie:
            return self._reject(header._replace(number=self.cookie), Reason.COOKIE)
        if packet not in self._answering:
            handshake = self._handshake(False, header, _random_id())
            if not handshake.read(packet):
                return self._reject(header, Reason.WRONG_KEY)
            handshake.write(Packet.RESPOND)
            self._answering[packet] = handshake
        self._answers.append(self._answering[packet].packet)

    def _handle_respond(self, header: Header, packet: bytes, now: float) -> None:
        handshake, live = self._dialling, self._live_session()
        if not handshake or handshake.finished or header.session != handshake.ours.session:
            return
        if not handshake.read(packet):
            return
        if live and handshake.theirs.current_session == live.theirs.session:
            self._dialling = None
        else:
            handshake.write(Packet.CONFIRM)
            self._retry_at, self._retry_s = 0, FIRST_RETRY_S

    def _handle_confirm(self, header: Header, packet: bytes, now: float) -> None:
        if self.connection and header.session == self.connection.session.ours.session:
            return
        for handshake in self._answering.values():
            if header.session == handshake.ours.session:
                crossed = self._dialling and self._dialling.finished
                if handshake.finished or handshake.read(packet):
                    if not (crossed and handshake.outranks_peer()):
                        self._open(Connection(handshake, now))
                return
        self._reject(header, Reason.UNKNOWN_SESSION)

    def _handle_data(self, header: Header, packet: bytes, now: float) -> None:
        if self.connection and header.session == self.connection.session.ours.session:
            self.connection.handle_packet(header, packet, now)
        elif self._dialling and self._dialling.finished and header.session == self._dialling.ours.session:
            connection = Connection(self._dialling, now)
            connection.handle_packet(header, packet, now)
            if connection.session.heard:
                self._open(connection)
        else:
            self._reject(header, Reason.UNKNOWN_SESSION)

    def _handle_reject(self, header: Header, packet: bytes, now: float) -> None:
        handshake, live, reason = self._dialling, self._live_session(), header.flags
        if not handshake:
            if reason == Reason.UNKNOWN_SESSION and live and header.session == live.theirs.session:
                self.connect()
            return
        if header.session != Header.decode(handshake.packet).session:
            return
        if reason in (Reason.WRONG_KEY, Reason.VERSION, Reason.WRONG_SECURITY, Reason.NOT_ALLOWED):
            self._refusal = self._refusal or (Reason(reason), now + REFUSAL_GRACE_S)
        if handshake.finished and reason in (Reason.UNKNOWN_SESSION, Reason.NOT_ALLOWED):
            self.connect()
        elif not handshake.finished and reason == Reason.COOKIE:
            self.connect(cookie=header.number)

    def _reject(self, header: Header, reason: Reason) -> None:
        self._answers.append(header._replace(type=Packet.REJECT, flags=reason).encode())

    def _open(self, connection: Connection) -> None:
        if self.connection:
            self.connection.session.close()
            self.connection.outbound.settle()
            self.connection.inbound.settle()
        self.connection, self._dialling, self._answering, self._refusal = connection, None, {}, None
