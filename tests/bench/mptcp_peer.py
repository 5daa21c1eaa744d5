"""One MPTCP connection. `mptcp_peer.py` serves it. With `ADDRESS bulk SECONDS`, a client prints its bits per
second, and with `ADDRESS pingpong SECONDS` its longest round trip in seconds."""
import contextlib
import socket
import sys
import time

PORT = 15998
IPPROTO_MPTCP = 262
BLOCK = 1 << 16


def serve() -> None:
    """It answers each message, and each block of bulk data, with a byte."""
    with socket.socket(proto=IPPROTO_MPTCP) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind(("", PORT))
        server.listen()
        print("listening", flush=True)
        with server.accept()[0] as connection:
            size = BLOCK if connection.recv(1) == b"b" else 64
            while len(connection.recv(size, socket.MSG_WAITALL)) == size:
                connection.send(b".")


def use(address: str, bulk: bool, seconds: float) -> float:
    with socket.socket(proto=IPPROTO_MPTCP) as connection:
        connection.connect((address, PORT))
        data = bytes(BLOCK if bulk else 64)
        connection.sendall((b"b" + data * 64) if bulk else b"p")
        start = last = time.monotonic()
        longest, count = 0.0, 0
        while last < start + seconds:
            connection.sendall(data)
            connection.recv(1)
            longest, last, count = max(longest, time.monotonic() - last), time.monotonic(), count + 1
        return 8 * count * BLOCK / (last - start) if bulk else longest


if len(sys.argv) == 1:
    with contextlib.suppress(ConnectionError):
        serve()
else:
    print(use(sys.argv[1], sys.argv[2] == "bulk", float(sys.argv[3])))
