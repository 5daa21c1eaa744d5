"""Sends a node false handshakes and frames that are not for it, for a minute at most: noise.py MAC IP."""
import random
import socket
import struct
import sys
import time


def ipv4(source: bytes, destination: bytes, payload: bytes, fragment: int = 0) -> bytes:
    header = struct.pack("!BBHHHBBH4s4s", 0x45, 0, 20 + len(payload), 0, fragment, 64, 17, 0, source,
                         destination)
    checksum = 0xffff - int.from_bytes(header, "big") % 0xffff
    return b"\x08\x00" + header[:10] + checksum.to_bytes(2, "big") + header[12:] + payload


def udp(port: int, payload: bytes) -> bytes:
    return struct.pack("!HHHH", random.randrange(1, 65536), port, 8 + len(payload), 0) + payload


def main() -> None:
    ethernet = bytes.fromhex(sys.argv[1].replace(":", "") + "020000000009")
    node = socket.inet_aton(sys.argv[2])
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
        link.bind(("eth0", 0))
        end = time.monotonic() + 60
        while time.monotonic() < end:
            for _ in range(200):
                source = bytes([198, 19]) + random.randbytes(2)
                initiate = udp(14791, b"\x01\x01" + random.randbytes(190))
                arp = b"\x08\x06\x00\x01\x08\x00\x06\x04\x00\x01" + ethernet[6:] + source + bytes(6) + node
                for packet in (ipv4(source, node, initiate),
                               ipv4(source, node, udp(14791, b"\x04" + random.randbytes(60))),
                               ipv4(source, node, initiate, fragment=0x2000),
                               ipv4(source, node, initiate)[:random.randrange(2, 60)],
                               ipv4(bytes(4), b"\xff" * 4, udp(67, bytes(240))),
                               b"\x86\xdd\x60" + bytes(39) + initiate,
                               arp):
                    link.send(ethernet + packet)
            print("sending", flush=True)
            time.sleep(0.01)


if __name__ == "__main__":
    main()
