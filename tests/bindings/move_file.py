"""`move_file.py PATH` takes one file, and `move_file.py PATH HOST` offers it there."""
import asyncio
import pathlib
import sys

import tagwire


async def offer(path: pathlib.Path, host: str) -> None:
    with tagwire.Node().endpoint() as endpoint:
        data = path.read_bytes()
        target = endpoint.expose(host, data, tagwire.Access.READ)
        endpoint.send(host, 1, target.tag.to_bytes(8, sys.byteorder), immediate=len(data), target=target)
        await target


async def take(path: pathlib.Path) -> None:
    with tagwire.Node().endpoint(tagwire.DEFAULT_PORT) as endpoint:
        print("listening", flush=True)
        offered = await endpoint.receive(1, tag := bytearray(8))
        await endpoint.read(offered.peer, int.from_bytes(tag, sys.byteorder), data := bytearray(offered.immediate or 0))
        path.write_bytes(data)


asyncio.run(offer(pathlib.Path(sys.argv[1]), sys.argv[2]) if sys.argv[2:] else take(pathlib.Path(sys.argv[1])))
