"""Drops, cancels and closes operations that are moving data, for a memory checker to watch."""
import asyncio
import contextlib
import gc
import random
import sys
import weakref

import tagwire
from tagwire import Access

ROUNDS = int(sys.argv[1])
chance = random.Random(1)
alive = weakref.WeakValueDictionary()


class Buffer(bytearray):
    def __init__(self, size):
        super().__init__(size)
        alive[id(self)] = self


def start_pairs(near, far, tag):
    """Nothing but the endpoints has the buffers."""
    size = chance.choice((64, 5000, 300_000))
    source = near.expose(far.address, Buffer(size), Access.READ)
    sink = near.expose(far.address, [Buffer(size // 2), Buffer(size // 2)], Access.WRITE)
    return [source, sink, far.read(near.address, source.tag, Buffer(size)),
            far.write(near.address, sink.tag, Buffer(size)), near.receive(tag, Buffer(size)),
            far.send(near.address, tag, Buffer(size))]


async def give_up(operation):
    with contextlib.suppress(TimeoutError, tagwire.Error):
        await asyncio.wait_for(operation, chance.random() / 1000)


def abandon(operation, loop):
    way = chance.randrange(4)
    if way == 0:
        operation.cancel()
    elif way == 1:
        loop.run_until_complete(give_up(operation))
    elif way == 2:
        with operation:
            operation.done()


def main():
    moved, loop = 0, asyncio.new_event_loop()
    # With a node each, an engine's own thread moves data while this one frees things.
    nodes = [tagwire.Node(), tagwire.Node()]
    for number in range(ROUNDS):
        near, far = (node.endpoint(linger=0) for node in nodes)
        far.send(near.address, 0, b"").wait()
        for tag in range(1, 9):
            operations = start_pairs(near, far, tag)
            chance.shuffle(operations)
            while operations:
                abandon(operations.pop(), loop)
        start_pairs(near, far, 9)
        moved += near.counters()["bytes_received"] + far.counters()["bytes_received"]
        if number % 2:
            near.close()
        loop.run_until_complete(asyncio.sleep(0))
        del near, far
    gc.collect()
    assert moved > 100_000 * ROUNDS and not alive, (moved, len(alive))
    print("passed")


main()
