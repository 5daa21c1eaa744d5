"""Tagged messages and use-once RMA over encrypted UDP. python.md in Tagwire's manual is the guide."""
from tagwire import _core
from tagwire._endpoint import Endpoint
from tagwire._errors import (Aborted, AccessDenied, BadConfiguration, Cancelled, Closed, DaemonLost, Declined, Error,
                             Expired, FlushFailed, Incompatible, InvalidArgument, NoTarget, NotAllowed, NotFound,
                             NotSupported, OutOfBounds, Overloaded, PeerClosed, PeerLost, PeerRestarted, ProtocolError,
                             Revoked, SessionError, SystemFailure, Truncated, TryAgain, Unreachable, WrongKey,
                             WrongPeer, WrongSecurity)
from tagwire._node import Node
from tagwire._operation import Operation
from tagwire._values import ANY_PEER, DEFAULT_PORT, Access, Completion, Level, Peer

__version__ = _core.version()
__all__ = ["ANY_PEER", "Aborted", "Access", "AccessDenied", "BadConfiguration", "Cancelled", "Closed", "Completion",
           "DEFAULT_PORT", "DaemonLost", "Declined", "Endpoint", "Error", "Expired", "FlushFailed", "Incompatible",
           "InvalidArgument", "Level", "NoTarget", "Node", "NotAllowed", "NotFound", "NotSupported", "Operation",
           "OutOfBounds", "Overloaded", "Peer", "PeerClosed", "PeerLost", "PeerRestarted", "ProtocolError", "Revoked",
           "SessionError", "SystemFailure", "Truncated", "TryAgain", "Unreachable", "WrongKey", "WrongPeer",
           "WrongSecurity"]
