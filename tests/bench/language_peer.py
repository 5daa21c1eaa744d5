"""What language_peer.c does. With FUTURES set, it awaits its operations in asyncio."""
import asyncio
import os
import sys
import time
from collections.abc import Generator

import tagwire

DEPTH = 4
BLOCK = 1 << 20
# It yields each operation that it waits for, and is sent the completion.
Steps = Generator[tagwire.Operation, tagwire.Completion, None]


def steps(endpoint: tagwire.Endpoint, bulk: bool, count: int, peer: tagwire.Peer) -> Steps:
    serves, depth = peer == tagwire.ANY_PEER, DEPTH if bulk else 1
    blocks = [bytearray(b"\1" * BLOCK) for _ in range(DEPTH)]
    request, ping, pong = bytearray(8), bytes(64), bytearray(64)
    running: dict[int, tagwire.Operation] = {}
    print("listening", flush=True)
    for number in range(count):
        if number == count // 10:
            start = time.perf_counter()
        slot = number % depth
        if serves and not bulk:
            peer = (yield endpoint.receive(1, pong)).peer
        if slot in running:
            yield running[slot]
        if not bulk:
            running[slot] = endpoint.send(peer, 1, ping, patient=True)
            if not serves:
                yield endpoint.receive(1, pong)
        elif serves:
            peer = (yield endpoint.receive(1, request)).peer
            running[slot] = endpoint.read(peer, int.from_bytes(request, "little"), blocks[slot])
        else:
            running[slot] = endpoint.expose(peer, blocks[slot], tagwire.Access.READ)
            endpoint.send(peer, 1, running[slot].tag.to_bytes(8, "little"), patient=True)
    for operation in running.values():
        yield operation
    print((time.perf_counter() - start) / (count - count // 10))


async def run(work: Steps, futures: bool) -> None:
    try:
        operation = next(work)
        while True:
            operation = work.send(await operation if futures else operation.wait())
    except StopIteration:
        return


def main(test: str, count: str, host: str = "") -> None:
    with tagwire.Node(address=os.environ.get("ADDRESS", "")).endpoint(0 if host else tagwire.DEFAULT_PORT) as endpoint:
        peer = tagwire.Peer.parse(host) if host else tagwire.ANY_PEER
        asyncio.run(run(steps(endpoint, test == "bulk", int(count), peer), "FUTURES" in os.environ))


main(*sys.argv[1:])
