"""The engine against a second implementation of the protocol, written from docs/protocol.md alone."""
import contextlib
import os
import pathlib
import random
import select
import socket
import subprocess
import time

import pytest

from endpoint import Endpoint
from inbound import Target
from session import Transfer
from wire import (HEADER_ONLY, MORE, SEND_OVERHEAD, UNTAGGED, WAIT, Code, Frame, Header, Level, Packet,
                  Parameters, Reason, Type)

BUILD = pathlib.Path(os.environ.get("TAGWIRE_BUILD", pathlib.Path(__file__).parents[2] / "build/release"))
LOOPBACK = "127.0.0.1"
KEY = bytes(range(32))
DEADLINE_S = 30
TAG = 0x0102030405060708
IMMEDIATE = 0xf1f2f3f4f5f6f7f8
SIZES = [0, 5, 9000, 150_000]  # empty, one packet, several, and past both sides' max eager


def payload(size):
    return random.Random(size).randbytes(size)


class Wire:
    """The Python side's socket, which loses a seeded share of the packets in each direction."""

    def __init__(self, port, loss, seed):
        self.remote = (LOOPBACK, port)
        self.socket = self.data_socket = self.bind()
        self.loss = loss
        self.random = random.Random(seed)
        self.lost = 0
        self.types_received = set()

    @staticmethod
    def bind():
        bound = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        bound.bind((LOOPBACK, 0))
        return bound

    def close(self):
        self.socket.close()
        self.data_socket.close()

    def survives(self):
        lost = self.random.random() < self.loss
        self.lost += lost
        return not lost

    def send(self, packet):
        if self.survives():
            (self.data_socket if packet[0] == Packet.DATA else self.socket).sendto(packet, self.remote)

    def receive(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                packet = self.socket.recv(65536, socket.MSG_DONTWAIT)
                if self.survives():
                    self.types_received.add(packet[0])
                    yield packet


class Pair:
    """An engine_peer process and a Python endpoint. The endpoint runs whenever the test waits."""

    def __init__(self, process, python, loss, seed):
        self.process = process
        self.python = python
        self.completions = {}
        assert select.select([process.stdout], [], [], DEADLINE_S)[0], "engine_peer did not start"
        self.wire = Wire(self.read_line()["port"], loss, seed)
        self.engine("peer", port=self.wire.socket.getsockname()[1])

    session = property(lambda self: self.python.connection.session)
    outbound = property(lambda self: self.python.connection.outbound)
    inbound = property(lambda self: self.python.connection.inbound)

    def until(self, condition):
        deadline = time.monotonic() + DEADLINE_S
        while True:
            for packet in self.wire.receive():
                self.python.handle_packet(packet, time.monotonic())
            for packet in self.python.poll_packets(time.monotonic()):
                self.wire.send(packet)
            if condition():
                return
            assert time.monotonic() < deadline, "timed out"
            select.select([self.wire.socket, self.process.stdout], [], [], 0.002)

    def read_line(self):
        line = self.process.stdout.readline()
        assert line, "engine_peer has exited"
        parsers = {"status": str, "data": bytes.fromhex}
        fields = (word.split("=") for word in line.split())
        return {name: parsers.get(name, int)(value) for name, value in fields}

    def engine(self, verb, **fields):
        words = [f"{name}={value.hex() if name == 'data' else int(value)}"
                 for name, value in fields.items() if value is not None]
        print(verb, *words, file=self.process.stdin, flush=True)
        self.until(lambda: select.select([self.process.stdout], [], [], 0)[0])
        return self.read_line()

    def post(self, verb, **fields):
        answer = self.engine(verb, **fields)
        assert answer["status"] == "ok"
        return answer["context"]

    def completion(self, context, status="ok"):
        """Waits for an operation of the engine to end with this status."""
        while context not in self.completions:
            done = self.engine("next")
            self.completions[done["context"]] = done
        assert self.completions[context]["status"] == status
        return self.completions[context]

    def ended(self, work, code=Code.OK):
        """Waits for a request, message or target of the Python side to end with this code."""
        self.until(lambda: work.code is not None)
        assert work.code == code
        return work

    def message(self):
        self.until(lambda: self.inbound.messages)
        return self.ended(self.inbound.messages.pop(0))

    def connect(self, initiator="python"):
        if initiator == "python":
            self.python.connect()
        else:
            self.post("expose", tag=0)  # a target for one peer starts the handshake
        self.until(lambda: self.python.connection and self.session.heard)
        return self


@pytest.fixture
def start(tmp_path):
    """Makes a pair. A key of None means no security."""
    with contextlib.ExitStack() as stack:
        def make(engine_key=KEY, python_key=KEY, loss=0.0, seed=0, **parameters):
            key_file = tmp_path / "cluster.key"
            key_file.touch(0o600)
            key_file.write_text(f"tagwire-cluster-key-1:{(engine_key or b'').hex()}\n")
            process = stack.enter_context(subprocess.Popen(
                [BUILD / "tests/engine_peer", key_file if engine_key else "none"],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            pair = Pair(process, Endpoint(python_key, Parameters(**parameters)), loss, seed)
            stack.callback(pair.wire.close)
            return pair
        yield make


@pytest.fixture(params=["python", "engine"])
def initiator(request):
    return request.param


@pytest.fixture
def pair(start, initiator):
    pair = start().connect(initiator)
    yield pair
    assert pair.engine("counters")["protocol_errors"] == 0


def send_to_engine(pair, data, immediate=None, **options):
    receive = pair.post("receive", tag=TAG, length=len(data))
    request = pair.ended(pair.outbound.send(TAG, data, immediate=immediate, **options))
    done = pair.completion(receive)
    assert (done["data"], done["length"], done.get("immediate")) == (data, len(data), immediate)
    return request


def send_to_python(pair, data, immediate=None, **options):
    pair.completion(pair.post("send", tag=TAG, data=data, immediate=immediate, **options))
    message = pair.message()
    assert (message.payload.buffer, message.head.tag, message.head.immediate) == (data, TAG, immediate)
    return message


def write_to_engine(pair, data, offset=0, immediate=None, **options):
    target = pair.post("expose", tag=TAG, length=offset + len(data), writable=True)
    pair.ended(pair.outbound.write(TAG, data, offset, immediate=immediate, **options))
    done = pair.completion(target)
    assert (done["data"], done.get("immediate")) == (bytes(offset) + data, immediate)


def write_to_python(pair, data, offset=0, immediate=None, **options):
    target = pair.inbound.expose(TAG, Target(bytearray(offset + len(data)), Type.WRITE))
    pair.completion(pair.post("write", tag=TAG, data=data, offset=offset, immediate=immediate, **options))
    pair.ended(target)
    assert (target.buffer, target.immediate) == (bytes(offset) + data, immediate)


def read_from_engine(pair, data, offset=0, immediate=None, target_level=Level.VISIBLE, **options):
    target = pair.post("expose", tag=TAG, data=bytes(offset) + data, level=target_level)
    request = pair.ended(pair.outbound.read(TAG, len(data), offset, immediate=immediate, **options))
    assert (request.response.buffer, pair.completion(target).get("immediate")) == (data, immediate)


def read_from_python(pair, data, offset=0, immediate=None, target_level=Level.VISIBLE, **options):
    target = pair.inbound.expose(TAG, Target(bytearray(offset) + data, Type.READ, target_level))
    read = pair.post("read", tag=TAG, length=len(data), offset=offset, immediate=immediate, **options)
    assert (pair.completion(read)["data"], pair.ended(target).immediate) == (data, immediate)


SENDS = [send_to_engine, send_to_python]
WRITES = [write_to_engine, write_to_python]
READS = [read_from_engine, read_from_python]


def exchange_everything(pair, sizes=(5, 9000)):
    for size in sizes:
        for transfer in SENDS + WRITES + READS:
            transfer(pair, payload(size))


@pytest.mark.parametrize("transfer", SENDS + WRITES + READS)
def test_bytes_arrive_at_every_size_and_level(pair, transfer):
    for size in SIZES:
        transfer(pair, payload(size), level=Level.RECEIVED)
        transfer(pair, payload(size), level=Level.VISIBLE, immediate=IMMEDIATE)
    transfer(pair, payload(9000), level=Level.REUSABLE, immediate=0)


@pytest.mark.parametrize("transfer", WRITES + READS)
def test_rma_starts_at_its_offset(pair, transfer):
    transfer(pair, payload(9000), offset=77, immediate=IMMEDIATE)


@pytest.mark.parametrize("read", READS)
def test_acks_end_a_target_that_is_read_below_visible(pair, read):
    for size in SIZES:
        read(pair, payload(size), level=Level.RECEIVED, target_level=Level.RECEIVED)


@pytest.mark.parametrize("send", SENDS)
def test_only_a_send_past_max_eager_goes_header_only(pair, send):
    pair.until(lambda: pair.outbound.credit > 0)
    send(pair, b"after this, each side has heard the other's credit limit")
    assert not send(pair, payload(5)).head.flags & HEADER_ONLY
    assert send(pair, payload(150_000)).head.flags & HEADER_ONLY


def test_a_short_send_may_go_header_only(pair):
    assert not send_to_engine(pair, b"", flags=HEADER_ONLY).pulled
    assert send_to_engine(pair, b"short", flags=HEADER_ONLY).pulled


def test_a_receiver_pulls_only_what_it_wants(pair):
    data = payload(150_000)
    receive = pair.post("receive", tag=TAG, length=3000)
    pair.ended(pair.outbound.send(TAG, data))
    assert pair.completion(receive, "truncated")["data"] == data[:3000]
    pair.inbound.max_pull = 3000
    pair.completion(pair.post("send", tag=TAG, data=data))
    assert pair.message().payload.buffer == data[:3000]


def test_untagged_sends_stay_untagged(pair):
    receive = pair.post("receive", length=4)
    pair.ended(pair.outbound.send(0, b"ping", flags=UNTAGGED))
    assert pair.completion(receive)["data"] == b"ping"
    pair.post("send", data=b"pong")
    assert pair.message().head.flags & UNTAGGED


def test_sends_go_on_after_credit_is_given_back(pair):
    pair.until(lambda: pair.outbound.credit > SEND_OVERHEAD)
    pair.outbound.return_credit(pair.outbound.credit)
    assert pair.ended(pair.outbound.write(TAG, b""), Code.NO_TARGET).head.id == 1
    send_to_engine(pair, payload(9000))


def test_a_second_use_of_a_target_is_refused(pair):
    for use in (write_to_engine, read_from_engine):
        use(pair, b"once")
        pair.ended(pair.outbound.write(TAG, b"more"), Code.NO_TARGET)
        pair.ended(pair.outbound.read(TAG, 4), Code.NO_TARGET)
    for use in (write_to_python, read_from_python):
        use(pair, b"once")
        pair.completion(pair.post("write", tag=TAG, data=b"more"), "no_target")
        pair.completion(pair.post("read", tag=TAG, length=4), "no_target")


def test_a_refused_operation_leaves_the_target_armed(pair):
    pair.post("expose", tag=TAG, data=b"four")
    pair.ended(pair.outbound.write(TAG, b"four"), Code.ACCESS_DENIED)
    pair.ended(pair.outbound.read(TAG, 4, offset=1), Code.OUT_OF_BOUNDS)
    pair.ended(pair.outbound.read(TAG, 4))
    pair.inbound.expose(TAG, Target(bytearray(b"four"), Type.READ))
    pair.completion(pair.post("write", tag=TAG, data=b"four"), "access_denied")
    pair.completion(pair.post("read", tag=TAG, length=4, offset=1), "out_of_bounds")
    pair.completion(pair.post("read", tag=TAG, length=4))


@pytest.mark.parametrize("code", [0, 42])
def test_finish_ends_a_claim_that_more_kept(pair, code):
    target = pair.post("expose", tag=TAG, length=4, writable=True)
    pair.outbound.write(TAG, b"ab", flags=MORE)
    pair.ended(pair.outbound.write(TAG, b"cd", offset=2, flags=MORE))
    pair.ended(pair.outbound.finish(TAG, code))
    done = pair.completion(target, "declined" if code else "ok")
    assert (done["data"], done["code"]) == (b"abcd", code)

    target = pair.inbound.expose(TAG, Target(bytearray(4), Type.WRITE))
    pair.post("write", tag=TAG, data=b"ab", more=True)
    pair.completion(pair.post("write", tag=TAG, data=b"cd", offset=2, more=True))
    pair.completion(pair.post("finish", tag=TAG, code=code))
    pair.ended(target, Code.DECLINED if code else Code.OK)
    assert (target.buffer, target.immediate or 0) == (b"abcd", code)


@pytest.mark.parametrize("size, held", [(5, False), (150_000, True)])
def test_a_waiting_write_is_pulled_once_its_target_is_there(pair, size, held):
    data = payload(size)
    request = pair.outbound.write(TAG, data, flags=WAIT)
    pair.until(lambda: pair.session.peer_next_request > request.head.id and request.held == held)
    assert pair.completion(pair.post("expose", tag=TAG, length=size, writable=True))["data"] == data
    assert pair.ended(request).pulled

    write = pair.post("write", tag=TAG, data=data, wait=True)
    pair.until(lambda: pair.inbound.waiting)
    assert pair.ended(pair.inbound.expose(TAG, Target(bytearray(size), Type.WRITE))).buffer == data
    pair.completion(write)


def test_a_waiting_read_is_served_once_its_target_is_there(pair):
    request = pair.outbound.read(TAG, 4, flags=WAIT)
    pair.until(lambda: pair.session.peer_next_request > request.head.id)
    pair.post("expose", tag=TAG, data=b"late")
    assert pair.ended(request).response.buffer == b"late"

    read = pair.post("read", tag=TAG, length=4, wait=True)
    pair.until(lambda: pair.inbound.waiting)
    pair.inbound.expose(TAG, Target(bytearray(b"late"), Type.READ))
    assert pair.completion(read)["data"] == b"late"


def test_a_cancelled_request_takes_no_target(pair):
    request = pair.outbound.write(TAG, payload(9000), flags=WAIT)
    pair.until(lambda: request.held)
    pair.outbound.cancel(request)
    send_to_engine(pair, b"behind the cancel")
    write_to_engine(pair, b"later")

    write = pair.post("write", tag=TAG, data=b"never", wait=True)
    pair.until(lambda: pair.inbound.waiting)
    assert pair.engine("cancel", context=write)["stopped"]
    pair.until(lambda: not pair.inbound.waiting)
    write_to_python(pair, b"later")


def test_a_cancel_stands_in_for_a_head_that_never_came(pair):
    pair.outbound.cancel(pair.outbound.send(TAG, b"never"))
    send_to_engine(pair, b"later")


def test_python_closing_ends_the_engines_operations(pair):
    write = pair.post("write", tag=TAG, data=b"never", wait=True)
    pair.until(lambda: pair.inbound.waiting)
    pair.session.close()
    pair.completion(write, "peer_closed")
    pair.until(lambda: pair.session.peer_close_code is not None)


def test_the_engine_closing_ends_pythons_requests(start):
    pair = start().connect()
    request = pair.outbound.read(TAG, 4, flags=WAIT)
    pair.engine("close")
    pair.ended(request, Code.CLOSED)
    pair.until(lambda: pair.session.peer_close_code == Code.CLOSED)


@pytest.mark.parametrize("seed", [1, 2])
def test_lost_packets_are_made_good(start, initiator, seed):
    pair = start(loss=0.1, seed=seed).connect(initiator)
    exchange_everything(pair, SIZES)
    assert pair.wire.lost and pair.engine("counters")["packets_lost"]


def test_sends_keep_their_order_under_loss(start):
    pair = start(loss=0.1).connect()
    messages = [payload(size) for size in range(0, 6000, 150)]
    for data in messages:
        pair.outbound.send(TAG, data)
        pair.post("send", tag=TAG, data=data)
    for data in messages:
        assert pair.completion(pair.post("receive", tag=TAG, length=len(data)))["data"] == data
        assert pair.message().payload.buffer == data


def test_the_engine_follows_a_skip_to_a_later_epoch(pair):
    for epochs in (1, 4):
        pair.session.skip_epochs(epochs)
        exchange_everything(pair)
    assert pair.engine("counters")["dropped_unauthentic"] == 0


def test_an_unknown_optional_frame_is_skipped_and_acknowledged(pair):
    transfer = Transfer()
    pair.session.send(Frame(0xc7, b"from a later version", flags=0xff), transfer)
    pair.until(lambda: not transfer.unacknowledged)
    exchange_everything(pair)


def test_an_unknown_required_frame_closes_the_session(start):
    pair = start().connect()
    pair.session.send(Frame(0x7f))
    pair.until(lambda: pair.session.peer_close_code == Code.PROTOCOL_ERROR)


def test_an_unknown_feature_bit_is_ignored(start, initiator):
    exchange_everything(start(features=1 << 40).connect(initiator))


def test_the_smaller_max_datagram_holds(start, initiator):
    exchange_everything(start(max_datagram=548).connect(initiator))


def test_data_packets_may_come_from_another_port(pair):
    pair.wire.data_socket = pair.wire.bind()
    exchange_everything(pair)


def test_the_engine_brings_the_cookie_that_it_is_given(start):
    pair = start()
    pair.python.cookie = 0x1122334455667788
    exchange_everything(pair.connect("engine"))


@pytest.mark.parametrize("incarnation, python_wins", [(1, False), (2**64 - 1, True)])
def test_the_greater_incarnation_wins_when_confirms_cross(start, monkeypatch, incarnation, python_wins):
    pair = start(incarnation=incarnation)
    sent, delayed = pair.wire.send, {}
    with monkeypatch.context() as patch:
        patch.setattr(pair.wire, "send", lambda packet: delayed.setdefault(packet[0], packet))
        pair.python.connect()
        pair.post("expose", tag=0)
        sent(delayed[Packet.INITIATE])
        pair.until(lambda: Packet.CONFIRM in delayed and Packet.RESPOND in delayed)
        sent(delayed[Packet.RESPOND])
        pair.until(lambda: Packet.CONFIRM in pair.wire.types_received)
    sent(delayed[Packet.CONFIRM])
    pair.until(lambda: pair.python.connection and pair.session.heard)
    assert (pair.session.ours.session == Header.decode(delayed[Packet.INITIATE]).session) == python_wins
    exchange_everything(pair)
    assert pair.engine("counters")["sessions_opened"] == 1


def test_a_restarted_peer_is_found_through_its_reject(start):
    pair = start().connect()
    read = pair.post("read", tag=TAG, length=4, wait=True)
    pair.until(lambda: pair.inbound.waiting)
    pair.python = Endpoint(KEY)
    pair.post("finish", tag=0, code=0)  # any packet draws the reject
    pair.completion(read, "peer_restarted")
    pair.until(lambda: pair.python.connection and pair.session.heard)
    exchange_everything(pair)


def test_no_security(start, initiator):
    exchange_everything(start(engine_key=None, python_key=None).connect(initiator))


@pytest.mark.parametrize("python_key, reason", [(bytes(reversed(KEY)), Reason.WRONG_KEY),
                                                (None, Reason.WRONG_SECURITY)], ids=["key", "security"])
def test_both_sides_report_a_mismatch(start, python_key, reason):
    pair = start(python_key=python_key)
    pair.python.connect()
    pair.completion(pair.post("send", tag=TAG, data=b"never"), reason.name.lower())
    pair.until(lambda: pair.python.failure)
    assert (pair.python.failure, pair.python.connection) == (reason, None)
