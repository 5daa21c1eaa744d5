"""A stand-in for QEMU and its guest: a vhost-user front end with one virtio-blk queue, which can break the rules."""
import fcntl
import mmap
import os
import select
import socket
import struct
import time

READ, WRITE, FLUSH, GET_ID, DISCARD, WRITE_ZEROES = 0, 1, 4, 8, 11, 13
OK, IO_ERROR, UNSUPPORTED, UNANSWERED = 0, 1, 2, 0xff
NEXT, DEVICE_WRITES, INDIRECT = 1, 2, 4
FEATURE_READ_ONLY, FEATURE_FLUSH, FEATURE_LOG = 1 << 5, 1 << 9, 1 << 26

QUEUE = 128
MEMORY = 32 << 20
DESCRIPTORS, AVAILABLE, USED, HEAP = 0, 0x1000, 0x2000, 0x4000
HOST = 0x7000_0000_0000  # where the front end says that it has mapped the memory


class Guest:
    """Its memory is two regions that adjoin. Each request takes one descriptor, which leads to an indirect table."""

    def __init__(self, path, refused_features=0, sealed=True):
        self.path, self.refused_features = str(path), refused_features
        self.file = os.memfd_create("guest", os.MFD_ALLOW_SEALING)
        os.ftruncate(self.file, MEMORY)
        fcntl.fcntl(self.file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK * sealed)
        self.memory = mmap.mmap(self.file, MEMORY)
        self.kick, self.interrupt = os.eventfd(0, os.EFD_NONBLOCK), os.eventfd(0, os.EFD_NONBLOCK)
        self.record = None
        self.next_available = self.next_used = 0
        self.free_from, self.open, self.ended = HEAP, {}, set()

    def __enter__(self):
        self.connect()
        return self

    def __exit__(self, *failure):
        self.socket.close()
        self.announcements.close()

    def tell(self, request, payload=b"", files=()):
        socket.send_fds(self.socket, [struct.pack("III", request, 1, len(payload)) + payload], files)

    def ask(self, request, payload=b"", files=()):
        self.tell(request, payload, files)
        reply, self.files, _, _ = socket.recv_fds(self.socket, 1024, 1)
        if not reply:
            raise ConnectionResetError
        return reply[12:]

    def connect(self, used=USED):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(self.path)
        self.features, = struct.unpack("Q", self.ask(1))
        self.tell(16, self.ask(15))
        self.announcements, theirs = socket.socketpair()
        with theirs:
            self.tell(21, files=[theirs.fileno()])
        self.read_config()
        self.tell(13, struct.pack("Q", 0), [self.interrupt])
        self.record = self.record or (self.ask(31, struct.pack("QQHH4x", 0, 0, 1, QUEUE)), self.files)
        self.tell(32, *self.record)
        self.tell(2, struct.pack("Q", self.features & ~self.refused_features & ~FEATURE_LOG))
        self.set_memory()
        self.tell(8, struct.pack("II", 0, QUEUE))
        self.tell(10, struct.pack("II", 0, self.used_index()))
        self.tell(9, struct.pack("IIQQQQ", 0, 0, HOST + DESCRIPTORS, HOST + used, HOST + AVAILABLE, 0))
        self.tell(12, struct.pack("Q", 0), [self.kick])
        self.ask(1)

    def read_config(self):
        config = self.ask(24, struct.pack("III60x", 0, 60, 0))
        self.sectors, self.block_size, self.physical_exponent = struct.unpack_from("Q12xIB", config, 12)

    def start_log(self):
        """Returns the log of changed pages, which has a bit for each."""
        file = os.memfd_create("log")
        os.ftruncate(file, MEMORY >> 15)
        self.ask(6, struct.pack("QQ", MEMORY >> 15, 0), [file])
        self.tell(2, struct.pack("Q", self.features))
        self.ask(1)
        return mmap.mmap(file, MEMORY >> 15)

    def pause(self):
        self.ask(11, struct.pack("II", 0, 0))

    def move_to(self, path):
        """As in a migration, the record of open requests stays behind."""
        self.__exit__()
        self.path, self.record = path, None
        self.connect()

    def set_memory(self, first=MEMORY // 2):
        regions = [(0, first), (first, MEMORY - first)]
        self.tell(5, struct.pack("Q", 2) + b"".join(struct.pack("QQQQ", start, size, HOST + start, start)
                                                    for start, size in regions), [self.file] * 2)

    def noted_progress(self):
        """The back end keeps it in the record of open requests, as the counter of the fourth descriptor."""
        return int.from_bytes(os.pread(self.record[1][0], 8, 16 + 3 * 16 + 8), "little")

    def used_index(self):
        return struct.unpack_from("H", self.memory, USED + 2)[0]

    def place(self, data):
        address, self.free_from = self.free_from, self.free_from + len(data)
        self.memory[address:self.free_from] = data
        return address

    def offer(self, head):
        struct.pack_into("H", self.memory, AVAILABLE + 4 + 2 * (self.next_available % QUEUE), head)
        self.next_available += 1
        # One store, where `pack_into` would first clear the field.
        memoryview(self.memory).cast("H")[AVAILABLE // 2 + 1] = self.next_available & 0xffff
        os.eventfd_write(self.kick, 1)

    def start(self, kind, offset=0, data=b"", length=0, piece=1 << 30, spoil=lambda table: None):
        """Starts a request, and returns its head. `spoil` may change the [address, length, flags, next] lists."""
        if not self.open:
            self.free_from = HEAP
        table = [[self.place(struct.pack("IIQ", kind, 0, offset // 512)), 16, NEXT]]
        buffer, size = self.place(data or bytes(length)), len(data) or length
        table += [[buffer + at, min(piece, size - at), NEXT | (0 if data else DEVICE_WRITES)]
                  for at in range(0, size, piece)]
        status = self.place(bytes([UNANSWERED]))
        table = [[*each, index + 1] for index, each in enumerate([*table, [status, 1, DEVICE_WRITES]])]
        spoil(table)
        packed = b"".join(struct.pack("QIHH", *each) for each in table)
        head = min(set(range(QUEUE)) - set(self.open))
        struct.pack_into("QIHH", self.memory, DESCRIPTORS + 16 * head, self.place(packed), len(packed), INDIRECT, 0)
        self.open[head] = status, buffer, length
        self.offer(head)
        return head

    def has_ended(self, head, seconds=0):
        """It looks at the used ring only after an interrupt."""
        deadline = time.monotonic() + seconds
        while head not in self.ended:
            if not select.select([self.interrupt], [], [], max(0, deadline - time.monotonic()))[0]:
                return False
            os.eventfd_read(self.interrupt)
            while self.next_used & 0xffff != self.used_index():
                ended, = struct.unpack_from("I", self.memory, USED + 4 + 8 * (self.next_used % QUEUE))
                assert ended in self.open and ended not in self.ended, "each request ends once"
                self.ended.add(ended)
                self.next_used += 1
        return True

    def finish(self, head):
        """Returns the status. What was read is then in `data`."""
        assert self.has_ended(head, 60)
        self.ended.remove(head)
        status, buffer, length = self.open.pop(head)
        self.data = self.memory[buffer:buffer + length]
        return self.memory[status]

    def do(self, *words, **options):
        return self.finish(self.start(*words, **options))

    def read(self, offset, length, **options):
        assert self.do(READ, offset, length=length, **options) == OK
        return self.data

    def zero(self, kind, offset, length, flags=0):
        return self.do(kind, data=struct.pack("QII", offset // 512, length // 512, flags))
