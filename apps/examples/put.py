"""A storage put with no registration and no reply. Run `put.py server` and `put.py client` in one folder."""
import struct
import sys

import tagwire

PUT = 1
REQUEST = struct.Struct("QQ")  # the tag of the client's buffer, and its length


def server() -> None:
    with tagwire.Node("memif:put.sock", address="127.0.0.1").endpoint(tagwire.DEFAULT_PORT) as endpoint:
        request = bytearray(REQUEST.size)
        sender = endpoint.receive(PUT, request).wait(30).peer
        target, length = REQUEST.unpack(request)

        # One operation moves the data and tells the client.
        data = bytearray(length)
        endpoint.read(sender, target, data).wait()
        print("server got:", data.decode())


def client() -> None:
    with tagwire.Node("memif:put.sock", address="127.0.0.2").endpoint() as endpoint:
        # Open the buffer to this server for one read, and name it in the request.
        data = b"hello, tagged RMA"
        target = endpoint.expose("127.0.0.1", data, tagwire.Access.READ, timeout=10)
        endpoint.send("127.0.0.1", PUT, REQUEST.pack(target.tag, len(data)), target=target)
        target.wait()
        print("client: the server has it")


server() if sys.argv[1:] == ["server"] else client()
