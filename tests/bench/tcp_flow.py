"""One TCP CUBIC flow. `tcp_flow.py ADDRESS PORT` takes it in, and with SECONDS after that it sends for so long."""
import socket
import sys
import time

PORT = int(sys.argv[2])
TCP_CONGESTION = 13  # from <netinet/tcp.h>; the stubs of Debian 12 lack it


def receive(address: str) -> None:
    with socket.create_server((address, PORT)) as server:
        print("listening", flush=True)
        buffer = bytearray(1 << 20)
        with server.accept()[0] as connection:
            while connection.recv_into(buffer):
                pass


def send(address: str, seconds: float) -> None:
    with socket.socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, TCP_CONGESTION, b"cubic")
        connection.connect((address, PORT))
        print("sending", flush=True)
        data, end = bytes(1 << 18), time.monotonic() + seconds
        while time.monotonic() < end:
            connection.sendall(data)


if len(sys.argv) == 3:
    receive(sys.argv[1])
else:
    send(sys.argv[1], float(sys.argv[3]))
