"""Opening a link, and endpoints and memory on it."""
import os
from collections.abc import Sequence
from typing import Literal, Self, TypeAlias

from tagwire import _core
from tagwire._endpoint import Endpoint
from tagwire._errors import raise_for
from tagwire._values import nanoseconds

Path: TypeAlias = "str | os.PathLike[str]"
_SECURITY = {None: 0, "gcm": _core.SECURITY_GCM, "none": _core.SECURITY_NONE}


class Node:
    """The owner of a link. The options are those of the C API, with the same defaults."""

    def __init__(self, link: str = "", *, address: str = "", gateway: str = "", mtu: int = 0, vlan: int = 0,
                 dscp: int = 0, key_file: Path = "", node_key_file: Path = "", allow_list_file: Path = "",
                 security: Literal["gcm", "none"] | None = None, cores: Sequence[int] = (), metrics: str = "") -> None:
        if security not in _SECURITY:
            raise_for("bad_configuration", f"security is {security!r}; give 'gcm' or 'none'")
        texts = {"link": link, "address": address, "gateway": gateway, "key_file": key_file,
                 "node_key_file": node_key_file, "allow_list_file": allow_list_file, "metrics": metrics}
        self._core: _core.Node | None = _core.Node({
            **{name: os.fsencode(text) for name, text in texts.items()},
            "mtu": mtu, "vlan": vlan, "dscp": dscp, "security": _SECURITY[security], "cores": cores})

    def _opened(self) -> _core.Node:
        return self._core or raise_for("closed", "the node is closed; open another")

    def endpoint(self, port: int = 0, *, node_key_file: Path = "", allow_list_file: Path = "", member: int = 0,
                 members: int = 0, max_operations: int | None = None, max_peers: int | None = None,
                 unexpected_bytes: int | None = None, peer_timeout: float | None = None,
                 idle_timeout: float | None = None, linger: float | None = None) -> Endpoint:
        """Opens a UDP port, by default a free one. Times are in seconds."""
        times = {"peer_timeout": peer_timeout, "idle_timeout": idle_timeout, "linger": linger}
        return Endpoint(self._opened().endpoint({
            **{name: None if seconds is None else nanoseconds(seconds) for name, seconds in times.items()},
            "node_key_file": os.fsencode(node_key_file), "allow_list_file": os.fsencode(allow_list_file),
            "port": port, "member": member, "members": members, "max_operations": max_operations,
            "max_peers": max_peers, "unexpected_bytes": unexpected_bytes}))

    def allocate(self, length: int) -> memoryview:
        """Zeroed memory that a daemon can reach without a copy. It is freed with its last view."""
        return memoryview(self._opened().allocate(length))

    def map_file(self, path: Path, length: int = 0) -> memoryview:
        """Memory that can reach `Level.PERSISTENT`. The file is made or grown, and 0 maps all of one that exists."""
        return memoryview(self._opened().map_file(os.fsencode(path), length))

    def counters(self) -> dict[str, int]:
        return self._opened().counters()

    def close(self) -> None:
        """The link stays open until its endpoints are closed too, and its memory is freed."""
        self._core = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
