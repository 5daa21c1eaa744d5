"""The requests that this side starts, and the peer's answers to them."""
import dataclasses

import wire
from ranges import Assembly
from session import Session, Transfer
from wire import OUTCOME, PAIR, Code, Frame, Head, Level, ProtocolError, Type

MAX_HEAD_BYTES = wire.FRAME_HEADER.size + 5 * 8


@dataclasses.dataclass
class Request:
    head: Head
    payload: bytes
    response: Assembly
    credit: int = 0  # not 0 for an eager send
    transfer: Transfer = dataclasses.field(default_factory=Transfer)
    held: bool = False
    pulled: bool = False
    code: int | None = None  # set when it ends


class Outbound:
    """`flags` are those of the head: `MORE`, `WAIT`, `UNTAGGED` or `HEADER_ONLY`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[int, Request] = {}
        self._next_id = 0
        self._credit_spent = 0

    @property
    def credit(self) -> int:
        return self._session.peer_credit_limit - self._credit_spent

    def send(self, tag: int, data: bytes, level: Level = Level.RECEIVED, immediate: int | None = None,
             flags: int = 0) -> Request:
        cost = len(data) + wire.SEND_OVERHEAD
        if flags & wire.HEADER_ONLY or cost > self.credit or len(data) > self._session.theirs.max_eager:
            flags, cost = flags | wire.HEADER_ONLY, 0
        return self._start(Head(Type.SEND, self._next_id, tag, flags | level, 0, len(data), immediate), data,
                           cost)

    def write(self, tag: int, data: bytes, offset: int = 0, level: Level = Level.VISIBLE,
              immediate: int | None = None, flags: int = 0) -> Request:
        head = Head(Type.WRITE, self._next_id, tag, flags | level, offset, len(data), immediate)
        return self._start(head, data)

    def read(self, tag: int, length: int, offset: int = 0, level: Level = Level.VISIBLE,
             immediate: int | None = None, flags: int = 0) -> Request:
        return self._start(Head(Type.READ, self._next_id, tag, flags | level, offset, length, immediate))

    def finish(self, tag: int, code: int, flags: int = 0) -> Request:
        return self._start(Head(Type.FINISH, self._next_id, tag, flags, 0, 0, code))

    def cancel(self, request: Request) -> None:
        if request.code is None:
            self._end(request, Code.ABORTED)
            self._session.send(Frame(Type.CANCEL, PAIR.pack(request.head.id, request.credit)))

    def return_credit(self, amount: int) -> None:
        self._session.send(Frame(Type.CANCEL, PAIR.pack(self._next_id, amount)))
        self._next_id += 1
        self._credit_spent += amount

    def handle_frame(self, frame: Frame) -> None:
        if frame.type == Type.RESULT:
            ids, code = wire.decode_outcome(frame.body)
            for ended in filter(None, map(self._find, ids)):
                if ended.head.type == Type.READ and code == Code.OK:
                    raise ProtocolError("a read succeeds only with its last byte")
                self._end(ended, code)
            return
        number, value = wire.unpack(PAIR, frame.body)
        request = self._find(number)
        if request is None:
            return
        if frame.type == Type.RESPONSE:
            request.response.place(value, frame.body[PAIR.size:])
            if request.response.complete:
                self._end(request, Code.OK)
                if frame.flags & wire.LEVEL_MASK >= Level.VISIBLE:
                    self._session.send(Frame(Type.DONE, OUTCOME.pack(number, 1, Code.OK)))
        elif not request.pulled:  # a repeated `pull`, or a `hold` that its `pull` overtook, changes nothing
            request.transfer.stopped = True
            if frame.type == Type.HOLD:
                request.held = True
            else:
                request.pulled, request.transfer = True, Transfer()
                self._session.send_payload(Type.DATA, number, request.payload[:value], request.transfer)

    def settle(self) -> None:
        """Ends the requests that need no frame of their own to end."""
        for request in list(self._open.values()):
            if (request.credit and request.head.level < Level.VISIBLE and not request.transfer.unacknowledged
                    and request.head.id < self._session.peer_next_request):
                self._end(request, Code.OK)
            elif self._session.close_code is not None:
                self._end(request, Code.CLOSED)

    def _start(self, head: Head, payload: bytes = b"", credit: int = 0) -> Request:
        if len(self._open) >= self._session.theirs.max_requests:
            raise BlockingIOError("too many requests are open; wait for one to end")
        response = Assembly(memoryview(bytearray(head.length if head.type == Type.READ else 0)))
        request = self._open[head.id] = Request(head, payload, response, credit)
        self._next_id += 1
        self._credit_spent += credit
        if head.type == Type.SEND and head.flags & wire.HEADER_ONLY:
            payload = b""
        in_head = self._session.room - MAX_HEAD_BYTES
        self._session.send(head.encode(payload[:in_head]), request.transfer)
        self._session.send_payload(Type.DATA, head.id, payload, request.transfer, start=in_head)
        return request

    def _find(self, number: int) -> Request | None:
        if number >= self._next_id:
            raise ProtocolError(f"an answer to request {number}, which was not made")
        return self._open.get(number)

    def _end(self, request: Request, code: int) -> None:
        request.code, request.transfer.stopped = code, True
        del self._open[request.head.id]
