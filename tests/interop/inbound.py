"""Serves the peer's requests. Every send is taken at once, as if a receive were always posted."""
import dataclasses

import wire
from ranges import Assembly
from session import Session, Transfer
from wire import OUTCOME, PAIR, Code, Frame, Head, Level, ProtocolError, Type

CREDIT_WINDOW = 65536
FIRST_ENGINE_TAG = 2**63


@dataclasses.dataclass
class Target:
    buffer: bytearray
    access: Type  # `READ` or `WRITE`
    level: Level = Level.VISIBLE
    immediate: int | None = None  # for a `finish`, its code
    used: bool = False
    code: int | None = None  # set when it ends


@dataclasses.dataclass
class Operation:
    head: Head
    payload: Assembly | None = None
    target: Target | None = None
    responses: Transfer = dataclasses.field(default_factory=Transfer)
    ends_with_acks: bool = False  # a read below visible
    code: int | None = None  # set when it ends


class Inbound:
    def __init__(self, session: Session) -> None:
        self.messages: list[Operation] = []  # in the order sent
        self.waiting: dict[int, Operation] = {}  # for a target, by id
        self.max_pull = 1 << 24
        self._session = session
        self._targets: dict[int, Target] = {}
        self._closing: list[Target] = []  # they take no more operations, but may have some under way
        self._early: dict[int, list[Frame]] = {}
        self._open: dict[int, Operation] = {}
        session.credit_limit = CREDIT_WINDOW

    def expose(self, tag: int, target: Target) -> Target:
        self._targets[tag] = target
        for operation in list(self.waiting.values()):
            if operation.head.tag == tag and tag in self._targets:
                del self.waiting[operation.head.id]
                self._claim(operation)
                if operation.payload and operation.head.length:
                    self._session.send(Frame(Type.PULL, PAIR.pack(operation.head.id, operation.head.length)))
        return target

    def handle_frame(self, frame: Frame) -> None:
        if frame.type == Type.DONE:
            ids, code = wire.decode_outcome(frame.body)
            for read in filter(None, map(self._open.get, ids)):
                self._end(read, code, answer=False)
            return
        number, value = wire.unpack(PAIR, frame.body)
        if number >= self._session.next_request:
            self._early.setdefault(number, []).append(frame)
            self._act_in_order()
        elif operation := self._open.get(number):
            if frame.type == Type.CANCEL:
                self._end(operation, Code.ABORTED, answer=False)
            elif frame.type == Type.DATA and operation.payload:
                operation.payload.place(value, frame.body[PAIR.size:])

    def settle(self) -> None:
        """Ends the operations and targets that have nothing left to wait for."""
        for operation in list(self._open.values()):
            head = operation.head
            if operation.payload and operation.payload.complete:
                eager = head.type == Type.SEND and not head.flags & wire.HEADER_ONLY
                self._end(operation, Code.OK, answer=not eager or head.level >= Level.VISIBLE)
            elif operation.ends_with_acks and not operation.responses.unacknowledged:
                self._end(operation, Code.OK, answer=False)
            elif self._session.close_code is not None:
                self._end(operation, Code.CLOSED, answer=False)
        for target in self._closing:
            if target.code is None and not any(other.target is target for other in self._open.values()):
                target.code = Code.OK
        self._closing = [target for target in self._closing if target.code is None]

    def _act_in_order(self) -> None:
        while True:
            frames = self._early.get(self._session.next_request, [])
            head = next((frame for frame in frames if frame.type <= Type.FINISH), None)
            cancel = next((frame for frame in frames if frame.type == Type.CANCEL), None)
            if cancel:
                self._charge(wire.unpack(PAIR, cancel.body)[1])
            elif head:
                self._act(*Head.decode(head))
            else:
                return
            del self._early[self._session.next_request]
            self._session.next_request += 1
            for frame in frames:
                self.handle_frame(frame)

    def _charge(self, cost: int) -> None:
        # Messages are taken at once, so their credit is granted again at once.
        if cost > CREDIT_WINDOW:
            raise ProtocolError(f"a cost of {cost} passes the credit limit")
        self._session.credit_limit += cost

    def _act(self, head: Head, payload: bytes) -> None:
        operation = self._open[head.id] = Operation(head)
        if head.type == Type.SEND:
            self._receive(operation)
        elif head.tag in self._targets:
            self._claim(operation)
        elif head.flags & wire.WAIT and head.tag < FIRST_ENGINE_TAG:
            self.waiting[head.id] = operation
            if head.type == Type.WRITE and len(payload) < head.length:
                self._session.send(Frame(Type.HOLD, PAIR.pack(head.id, 0)))
        else:
            self._end(operation, Code.NO_TARGET)
        if operation.payload:
            operation.payload.place(0, payload)

    def _receive(self, operation: Operation) -> None:
        head, length = operation.head, operation.head.length
        if head.flags & wire.HEADER_ONLY:
            if length := min(length, self.max_pull):
                self._session.send(Frame(Type.PULL, PAIR.pack(head.id, length)))
        elif length > self._session.ours.max_eager:
            raise ProtocolError(f"an eager send of {length} bytes")
        else:
            self._charge(length + wire.SEND_OVERHEAD)
        operation.payload = Assembly(memoryview(bytearray(length)))
        self.messages.append(operation)

    def _claim(self, operation: Operation) -> None:
        head, target = operation.head, self._targets[operation.head.tag]
        if head.level == Level.PERSISTENT:
            return self._end(operation, Code.NOT_SUPPORTED)
        if head.type not in (target.access, Type.FINISH):
            return self._end(operation, Code.ACCESS_DENIED)
        if head.offset + head.length > len(target.buffer):
            return self._end(operation, Code.OUT_OF_BOUNDS)
        operation.target, target.immediate = target, head.immediate
        if head.type == Type.FINISH or not head.flags & wire.MORE:
            self._closing.append(self._targets.pop(head.tag))
        window = memoryview(target.buffer)[head.offset:head.offset + head.length]
        if head.type == Type.FINISH:
            if head.immediate or not target.used:
                target.code = Code.DECLINED
            self._end(operation, Code.OK)
        elif head.type == Type.WRITE:
            operation.payload = Assembly(window)
        else:
            self._respond(operation, bytes(window), max(head.level, target.level))
        target.used = True

    def _respond(self, operation: Operation, data: bytes, level: int) -> None:
        transfer, operation.ends_with_acks = operation.responses, level < Level.VISIBLE
        if not data:
            self._session.send(Frame(Type.RESPONSE, PAIR.pack(operation.head.id, 0), level), transfer)
        self._session.send_payload(Type.RESPONSE, operation.head.id, data, transfer, flags=level)

    def _end(self, operation: Operation, code: int, answer: bool = True) -> None:
        operation.code, operation.responses.stopped = code, True
        del self._open[operation.head.id]
        self.waiting.pop(operation.head.id, None)
        if answer:
            self._session.send(Frame(Type.RESULT, OUTCOME.pack(operation.head.id, 1, code)))
        if operation.target and code != Code.OK:
            operation.target.code = code
            if self._targets.get(operation.head.tag) is operation.target:
                del self._targets[operation.head.tag]
