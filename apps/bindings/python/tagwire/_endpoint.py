"""Posting work. Each method fills one `tw_work` of the C API."""
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TypeAlias

from tagwire import _core
from tagwire._operation import Operation, Watches
from tagwire._values import ANY_PEER, Access, Completion, Level, Peer, completion_of, nanoseconds

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

Source: TypeAlias = "ReadableBuffer | Sequence[ReadableBuffer]"
Sink: TypeAlias = "WriteableBuffer | Sequence[WriteableBuffer]"
_ALL_BITS = 2**64 - 1


def _peer(peer: Peer | str) -> Peer:
    if isinstance(peer, Peer):
        return peer
    if isinstance(peer, str):
        return Peer.parse(peer)
    raise TypeError(f"a peer cannot be of type {type(peer).__name__}; give a Peer, or text such as 'host:2000'")


def _rma_flags(region: bool, more: bool, wait: bool, fence: bool) -> int:
    return ((_core.REGION if region else 0) | (_core.MORE if more else 0) | (_core.WAIT if wait else 0)
            | (_core.FENCE if fence else 0))


class Endpoint:
    """One UDP port of a node. Any thread may call any method. `Node.endpoint` makes one.

    Data is any C-contiguous object with the buffer protocol, or a list or tuple of up to 64. Times are in seconds. An
    operation that outlasts its `timeout` fails as `Expired`.
    """

    def __init__(self, core: _core.Endpoint) -> None:
        self._core = core
        self._watches: Watches = {}

    def _post(self, verb: int, flags: int, peer: Peer | str, tag: int, data: object, writable: bool,
              fields: dict[str, object], timeout: float | None = None, immediate: int | None = None) -> Operation:
        if timeout is not None:
            fields["timeout_ns"] = nanoseconds(timeout) or 1
        if immediate is not None:
            flags |= _core.IMMEDIATE
            fields["immediate"] = immediate
        return Operation(self._core, self._watches,
                         self._core.post(verb, flags, _peer(peer), tag, data, writable, fields))

    def send(self, peer: Peer | str, tag: int, data: Source, *, target: Operation | None = None,
             level: Level = Level.DEFAULT, immediate: int | None = None, fence: bool = False,
             patient: bool = False, timeout: float | None = None) -> Operation:
        """Sends a message. If that fails, `target` ends with the same failure.

        Make a request `patient` if it will be answered. Its acknowledgement can then share a packet with the answer.
        """
        fields: dict[str, object] = {"level": level}
        if target is not None:
            if target._core is not self._core:
                raise ValueError("the target belongs to another endpoint; expose it on the one that sends")
            fields["target"] = target._posted.id
        flags = (_core.FENCE if fence else 0) | (_core.PATIENT if patient else 0)
        return self._post(_core.SEND, flags, peer, tag, data, False, fields, timeout, immediate)

    def receive(self, tag: int, buffer: Sink, *, peer: Peer | str = ANY_PEER, ignore: int = 0) -> Operation:
        """Takes one message whose tag matches in all the bits that are not set in `ignore`."""
        return self._post(_core.RECEIVE, 0, peer, tag, buffer, True, {"ignore": ignore & _ALL_BITS})

    def peek(self, tag: int, *, peer: Peer | str = ANY_PEER, ignore: int = 0) -> Completion | None:
        """Describes the message that `receive` would take now, if there is one."""
        found = self._core.peek(_peer(peer), tag, ignore & _ALL_BITS)
        return None if found is None else completion_of(found)

    def _open(self, verb: int, peer: Peer | str, tag: int | None, data: Source, access: Access,
              fields: dict[str, object], timeout: float | None = None) -> Operation:
        writable = int(access) & (_core.ACCESS_WRITE | _core.ACCESS_ATOMIC) != 0
        fields["access"] = access
        return self._post(verb, 0 if tag is None else _core.OWN_TAG, peer, tag or 0, data, writable, fields, timeout)

    def expose(self, peer: Peer | str, data: Source, access: Access, *, tag: int | None = None,
               level: Level = Level.DEFAULT, timeout: float | None = None) -> Operation:
        """Opens the data to one operation of the peer, as a target. Send the peer the operation's `tag`."""
        return self._open(_core.EXPOSE, peer, tag, data, access, {"level": level}, timeout)

    def open_region(self, peer: Peer | str, data: Source, access: Access, *, key: int | None = None) -> Operation:
        """Opens the data to any number of operations, until it is cancelled. Its key is the operation's `tag`."""
        return self._open(_core.OPEN_REGION, peer, key, data, access, {})

    def write(self, peer: Peer | str, tag: int, data: Source, *, offset: int = 0, region: bool = False,
              level: Level = Level.DEFAULT, immediate: int | None = None, more: bool = False, wait: bool = False,
              fence: bool = False, timeout: float | None = None) -> Operation:
        """Writes to the peer's target, or with `region` to its region of that key.

        `more` keeps the target open for further operations, and `wait` waits for one that is not yet exposed.
        """
        flags = _rma_flags(region, more, wait, fence)
        return self._post(_core.WRITE, flags, peer, tag, data, False, {"offset": offset, "level": level}, timeout,
                          immediate)

    def read(self, peer: Peer | str, tag: int, buffer: Sink, *, offset: int = 0, region: bool = False,
             level: Level = Level.DEFAULT, immediate: int | None = None, more: bool = False, wait: bool = False,
             fence: bool = False, timeout: float | None = None) -> Operation:
        """Fills the buffer from the peer's target or region, with the options of `write`."""
        flags = _rma_flags(region, more, wait, fence)
        return self._post(_core.READ, flags, peer, tag, buffer, True, {"offset": offset, "level": level}, timeout,
                          immediate)

    def finish(self, peer: Peer | str, tag: int, code: int, *, fence: bool = False,
               timeout: float | None = None) -> Operation:
        """Ends the peer's target. With a code other than 0, it fails there as `Declined`."""
        return self._post(_core.FINISH, _core.FENCE if fence else 0, peer, tag, None, False, {"code": code}, timeout)

    def add(self, peer: Peer | str, key: int, amount: int, *, offset: int = 0, old: "WriteableBuffer | None" = None,
            timeout: float | None = None) -> Operation:
        """Adds to an unsigned 64-bit number of the peer's region, atomically. `old` gets its 8 bytes from before."""
        fields = {"atomic_op": _core.ATOMIC_ADD, "atomic_type": _core.U64, "offset": offset,
                  "operands": struct.pack("Q", amount & _ALL_BITS)}
        return self._post(_core.ATOMIC, _core.REGION, peer, key, old, True, fields, timeout)

    def compare_swap(self, peer: Peer | str, key: int, expected: int, new: int, *, offset: int = 0,
                     old: "WriteableBuffer | None" = None, timeout: float | None = None) -> Operation:
        """Replaces such a number if it is the expected one."""
        fields = {"atomic_op": _core.ATOMIC_COMPARE_SWAP, "atomic_type": _core.U64, "offset": offset,
                  "operands": struct.pack("Q", new), "compare": struct.pack("Q", expected)}
        return self._post(_core.ATOMIC, _core.REGION, peer, key, old, True, fields, timeout)

    @property
    def address(self) -> Peer:
        """This endpoint, as a peer of others. `str()` gives the text that another process can use."""
        return Peer(self._core.address())

    @property
    def key(self) -> str:
        """The public key that it proves, as `tagwire keygen --public` prints it."""
        return self._core.key()

    def key_of(self, peer: Peer) -> str:
        """The public key that the peer of a completion has proved."""
        return self._core.key_of(_peer(peer))

    def counters(self) -> dict[str, int]:
        return self._core.counters()

    def close(self) -> None:
        """Lets transfers finish for up to `linger`, cancels the rest, and frees the port."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
