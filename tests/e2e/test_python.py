"""The Python package, as the build folder has it."""
import array
import asyncio
import concurrent.futures
import contextlib
import errno
import gc
import importlib
import mmap
import os
import re
import signal
import sys
import time
import weakref

import pytest
from conftest import BUILD, SOURCE, VALGRIND, assert_put_works, in_background, run, succeeds

from tests.daemons import eventually
from tests.languages import python_path

sys.path.insert(0, str(BUILD / "apps/bindings/python"))
tagwire = importlib.import_module("tagwire")
READ, WRITE = tagwire.Access.READ, tagwire.Access.WRITE
PYTHON = ["env", python_path(BUILD), "TAGWIRE_LINK=udp:lo", sys.executable, "-B"]


class Buffer(bytearray):
    """One that can have weak references."""


@pytest.fixture(params=["inline", "cores", "daemon"])
def node(request, daemon):
    with daemon() if request.param == "daemon" else contextlib.nullcontext() as running:
        cores = [-1] if request.param == "cores" else []
        with tagwire.Node(running.link if running else "udp:lo", cores=cores) as opened:
            yield opened


@pytest.fixture
def near(node):
    with node.endpoint() as endpoint:
        yield endpoint


far = near


def test_a_target_serves_one_operation_on_any_kind_of_buffer(node, near, far):
    data = os.urandom(200_000)
    mapped, allocated = mmap.mmap(-1, len(data)), node.allocate(len(data))
    mapped[:] = allocated[:] = data
    halves = [data[:7], memoryview(data)[7:]]
    for source in (data, array.array("I", data), memoryview(data).cast("B", (400, 500)), mapped, allocated, halves):
        target = near.expose(far.address, source, READ)
        got = array.array("Q", bytes(199_000))
        far.read(str(near.address), target.tag, got, offset=1000, immediate=7).wait()
        done = target.wait()
        assert (got.tobytes(), done.offset, done.length, done.immediate) == (data[1000:], 1000, 199_000, 7)
    assert near.key_of(done.peer) == far.key and near.counters()["targets_completed"] == 6
    with pytest.raises(tagwire.NoTarget, match="expose one for each") as raised:
        far.read(near.address, target.tag, got).wait()
    assert (raised.value.status, raised.value.may_have_happened) == ("no_target", False)


def test_a_buffer_is_not_copied_and_is_held_until_the_last_completion(near, far):
    buffer = Buffer(b"before")
    target = near.expose(far.address, buffer, READ)
    buffer[:] = b"after!"
    with pytest.raises(BufferError):
        buffer.append(0)
    tag, alive = target.tag, weakref.ref(buffer)
    del buffer, target
    gc.collect()
    assert alive() is not None
    far.read(near.address, tag, got := bytearray(6)).wait()
    eventually(lambda: near.peek(0) or alive() is None, "the buffer is let go")
    assert got == b"after!"
    got.append(0)


def test_regions_atomics_and_persistence_work(node, near, far):
    with near.open_region(far.address, node.map_file("log", 4096), WRITE | tagwire.Access.ATOMIC) as region:
        far.write(near.address, region.tag, array.array("Q", [5]), region=True, offset=8,
                  level=tagwire.Level.PERSISTENT, immediate=1).wait()
        far.add(near.address, region.tag, 2, offset=8).wait()
        far.compare_swap(near.address, region.tag, 7, 9, offset=8, old=(old := array.array("Q", [0]))).wait()
        assert not region.done()
    with pytest.raises(tagwire.Revoked), open("log", "rb") as file:
        assert (old[0], file.read(16)[8]) == (7, 9)
        region.wait()


def test_failures_have_their_class_and_their_details(node, near, far):
    far.send(near.address, 5, b"too long")
    eventually(lambda: near.peek(4, ignore=1), "the message has come")
    with pytest.raises(tagwire.Truncated) as raised:
        near.receive(5, bytearray(3)).wait()
    assert raised.value.completion.length == 8
    target = near.expose(far.address, b"", READ)
    with pytest.raises(TimeoutError):
        target.wait(0.01)
    far.finish(near.address, target.tag, 28)
    with pytest.raises(tagwire.Declined) as raised:
        target.wait()
    assert raised.value.completion.code == 28
    with pytest.raises(tagwire.Expired):
        near.expose(far.address, b"", READ, timeout=0).wait()
    with pytest.raises(tagwire.SystemFailure) as raised:
        node.endpoint(int(str(near.address).partition(":")[2]))
    assert raised.value.errno == errno.EADDRINUSE


@pytest.mark.parametrize("kind, slip", [
    (BufferError, "own.receive(1, b'fixed')"), (BufferError, "own.expose(own.address, b'fixed', WRITE)"),
    (BufferError, "own.send(own.address, 1, memoryview(bytes(9))[::2])"), (TypeError, "own.send(own.address, 1, 'a')"),
    (TypeError, "own.send(1, own.address, b'')"), (OverflowError, "own.send(own.address, -1, bytes(9999))"),
    (ValueError, "own.send(own.address, 1, b'', timeout=-1)"), (ValueError, "tagwire.Node('udp\\0:eth9')"),
    (tagwire.InvalidArgument, "own.send(tagwire.ANY_PEER, 1, b'')"),
    (tagwire.InvalidArgument, "own.send(own.address, 1, [b'a'] * 65)"),
    (tagwire.BadConfiguration, "own.send('a b:c', 1, b'')"), (tagwire.BadConfiguration, "tagwire.Node('upd')"),
    (tagwire.BadConfiguration, "tagwire.Node(security='off')"), (tagwire.Closed, "own.close(), own.counters()")])
def test_a_slip_gets_a_short_error(kind, slip):
    with tagwire.Node("udp:lo").endpoint() as own, pytest.raises(kind) as raised:
        eval(slip, {**globals(), "own": own})
    assert len(str(raised.value)) < 200


def test_every_status_that_it_can_meet_has_a_class():
    names = {tagwire._core.status_name(number) for number in range(200)}
    for name in names - {"ok", "unknown", "daemon_stopping", "interrupted"}:
        with pytest.raises(tagwire.Error) as raised:
            tagwire._errors.raise_for(name, "")
        assert raised.type is not tagwire.Error and raised.type.__name__ in tagwire.__all__, name
    assert len(names) > 30


def test_a_full_queue_makes_a_post_wait_for_room(node, far):
    with node.endpoint(max_operations=16) as sender:
        for number in range(500):
            sender.send(far.address, 1, b"", immediate=number)
        assert [far.receive(1, bytearray()).wait(60).immediate for _ in range(500)] == list(range(500))


def test_threads_and_event_loops_share_an_endpoint(near, far):
    async def echo(own, other, tag):
        for number in range(100):
            time.sleep(0.002 * (number % 10 == tag))
            if own is near:
                own.send(other, tag, b"", immediate=number)
            receive = own.receive(tag, bytearray())
            assert (await asyncio.wait_for(receive, 60) if tag % 2 else receive.wait(60)).immediate == number
            if own is far:
                own.send(other, tag, b"", immediate=number)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for each in [pool.submit(asyncio.run, echo(own, other.address, tag))
                     for tag in range(4) for own, other in ((near, far), (far, near))]:
            each.result()


def test_asyncio_sleeps_on_the_descriptor_and_a_cancelled_task_cancels_its_operation(near, far):
    async def main():
        loop, files = asyncio.get_running_loop(), os.listdir("/proc/self/fd")
        loop.call_later(0.5, far.send, near.address, 1, b"late")
        before = time.thread_time()
        assert (await near.receive(1, bytearray(4))).length == 4 and time.thread_time() - before < 0.1
        receive = near.receive(1, bytearray(4))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(receive, 0.01)
        with pytest.raises(tagwire.Cancelled):
            await receive
        loop.call_later(0.01, near.close)
        with pytest.raises(tagwire.Error):
            await near.receive(1, bytearray(4))
        await asyncio.sleep(0)
        assert len(os.listdir("/proc/self/fd")) <= len(files)
    asyncio.run(main())


def test_a_cancelled_task_neither_loses_a_message_nor_leaves_a_receive(near, far):
    def arrive(number):
        """The event loop does not run meanwhile."""
        far.send(near.address, 1, b"", immediate=number, level=tagwire.Level.VISIBLE).wait(60)

    async def go_on(got):
        got.append((await near.receive(1, bytearray())).immediate)
        await asyncio.sleep(60)

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(near.receive(1, bytearray()), 0)
        async with asyncio.timeout(None) as limit:
            asyncio.get_running_loop().call_soon(arrive, 1)
            limit.reschedule(0)
            assert (await near.receive(1, bytearray())).immediate == 1
        await asyncio.sleep(0.01)

        task = asyncio.create_task(go_on(got := []))
        await asyncio.sleep(0)
        arrive(2)
        task.cancel()
        await asyncio.wait([task], timeout=30)
        assert task.cancelled() and got == [2]
    asyncio.run(main())


def test_closing_ends_the_waits_of_other_threads_and_frees_the_port(node, near):
    port = int(str(near.address).partition(":")[2])
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(near.receive(1, bytearray(1)).wait) for _ in range(3)]
        eventually(lambda: all(each.running() for each in waits), "they wait")
        near.close()
        assert all(isinstance(each.exception(60), tagwire.Error) for each in waits)
    node.endpoint(port).close()


@pytest.mark.parametrize("beside_a_thread", [False, True])
def test_ctrl_c_ends_a_wait_and_the_program_exits_cleanly(beside_a_thread):
    script = f"""
import tagwire, threading, time
own = tagwire.Node().endpoint()
def spin():
    while not own.receive(2, bytearray()).done(): own.counters()
for work in [own.receive(2, bytearray()).wait, spin][:{2 * beside_a_thread}]:
    threading.Thread(target=work, daemon=True).start()
    time.sleep(0.05)
try:
    print(flush=True)
    own.receive(1, bytearray()).wait()
except KeyboardInterrupt:
    print("interrupted")
"""
    with in_background(*PYTHON, "-c", script) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60), process.returncode) == (("interrupted\n", ""), 0)


def test_a_forked_child_gets_an_error_and_leaves_the_parent_alone():
    assert succeeds(*PYTHON, "-W", "ignore", "-c", """
import os, tagwire, threading, time
with tagwire.Node().endpoint() as own:
    receive = own.receive(1, bytearray(2))
    threading.Thread(target=receive.wait).start()
    time.sleep(0.05)
    if os.fork() == 0:
        for _ in range(2):
            try:
                receive.wait()
            except tagwire.Closed:
                print("closed")
            own.close()
    else:
        os.wait()
        own.send(own.address, 1, b"ab")
        print(receive.wait().length)
""") == "closed\nclosed\n2\n"


def test_no_freed_buffer_is_touched():
    result = run(*PYTHON[:3], "PYTHONMALLOC=malloc", *VALGRIND, *PYTHON[3:], SOURCE / "tests/bindings/abandon.py", 4)
    assert (result.returncode, result.stdout) == (0, "passed\n"), result.stderr


def test_the_put_works_with_the_one_in_c():
    python, c = [*PYTHON, SOURCE / "apps/examples/put.py"], [BUILD / "apps/put-c"]
    for server, client in ((python, c), (c, python)):
        assert_put_works(server, client)


def test_the_stub_has_the_names_of_the_extension():
    stub = (SOURCE / "apps/bindings/python/tagwire/_core.pyi").read_text()
    assert set(re.findall(r"(?m)^(?:def |class )?(\w+)[(:]", stub)) == {
        name for name in dir(tagwire._core) if name[0] != "_"} - {"Memory"}


def test_the_packages_have_the_version_of_the_library():
    for manifest in ("python/pyproject.toml", "rust/Cargo.toml"):
        assert f'\nversion = "{tagwire.__version__}"' in (SOURCE / "apps/bindings" / manifest).read_text()
