"""An exception for each status of the C API."""
from typing import NoReturn

from tagwire._values import Completion


class Error(Exception):
    """The base of them all. Its text is one line with the cause and the cure."""
    status = "unknown"  # the name that the manual uses, such as "no_target"
    errno = 0  # the system's own error, if one is known
    completion: Completion | None = None  # if the operation had been posted
    may_have_happened = False  # some or all of the operation may have taken effect


class TryAgain(Error):
    """A queue has stayed full for 10 s."""


class InvalidArgument(Error):
    """The call cannot be taken as it is written."""


class NotSupported(Error):
    """The peer or the memory cannot give that level or operation."""


class Closed(Error):
    """The node or endpoint is closed, or was opened before a fork."""


class Cancelled(Error):
    """This side has cancelled the operation."""


class Truncated(Error):
    """The message was longer than the buffer, which holds its start."""


class NoTarget(Error):
    """No target or region with that tag or key is open to this peer."""


class AccessDenied(Error):
    """The target does not allow that access."""


class OutOfBounds(Error):
    """The range lies outside the target."""


class Overloaded(Error):
    """An endpoint has reached one of its limits."""


class Revoked(Error):
    """The target's owner has cancelled it."""


class Expired(Error):
    """The timeout that was given at posting has passed."""


class Declined(Error):
    """The peer has finished the target without success. `completion.code` has its reason."""


class Aborted(Error):
    """The peer has cancelled its half."""


class FlushFailed(Error):
    """The data is visible, but the disk failed to make it persistent."""


class SessionError(Error):
    """The base of the failures to reach a peer, or to keep a session with it."""


class Unreachable(SessionError):
    """Nothing has answered."""


class WrongKey(SessionError):
    """The peer has another cluster key."""


class WrongSecurity(SessionError):
    """Only one side has no security."""


class NotAllowed(SessionError):
    """One side's allow-list lacks the other."""


class Incompatible(SessionError):
    """The peer speaks another version of the protocol."""


class PeerLost(SessionError):
    """The peer has fallen silent."""


class PeerRestarted(SessionError):
    """Another run of the peer is at its address."""


class PeerClosed(SessionError):
    """The peer has closed its endpoint."""


class ProtocolError(SessionError):
    """One side has broken the protocol."""


class WrongPeer(SessionError):
    """The address names a key, and the host there has another."""


class DaemonLost(Error):
    """The daemon has died, or has stayed away. Open another node."""


class BadConfiguration(Error):
    """An option, address or key file is wrong as written."""


class SystemFailure(Error):
    """The machine lacks something, such as a free port or a privilege. Its status is `system_error`."""


class NotFound(Error):
    """There has been no session with that peer."""


_CLASSES = {kind.__name__.lower(): kind for kind in (*Error.__subclasses__(), *SessionError.__subclasses__())}
_CLASSES["systemerror"] = SystemFailure


def raise_for(status: str, message: str, errno: int = 0, completion: Completion | None = None,
              may_have_happened: bool = False) -> NoReturn:
    error = _CLASSES.get(status.replace("_", ""), Error)(message)
    error.status, error.errno, error.completion, error.may_have_happened = status, errno, completion, may_have_happened
    try:
        raise error
    finally:
        # Its traceback holds this frame, and the cycle would keep the callers' buffers until the next collection.
        del error
