"""The C API as other programs meet it: its examples, a change of its structs, and another language."""
import contextlib
import ctypes
import os
import re
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p, sizeof

import pytest
from conftest import BUILD, SOURCE, TAGWIRE, assert_put_works, in_background, run, started, succeeds

HEADER = SOURCE / "engine/include/tagwire/tagwire.h"
LIBRARY = BUILD / "engine/libtagwire.so.0"


def test_the_header_is_plain_c11_and_the_library_exports_all_of_it():
    succeeds("gcc", "-std=c11", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", HEADER)
    declared = set(re.findall(r"TW_API [^(]*?\b(tw_\w+)\(", HEADER.read_text()))
    assert len(declared) > 30 and declared == set(re.findall(r" T (tw_\w+)", succeeds("nm", "-D", LIBRARY)))


@pytest.mark.parametrize("server, client", [("put-c", "put-c"), ("put-c", "put"), ("put", "put-c")])
def test_the_put_works_in_c_and_between_the_languages(server, client):
    assert_put_works([BUILD / "apps" / server], [BUILD / "apps" / client])


def test_the_manual_shows_the_put_as_it_is():
    assert (SOURCE / "apps/examples/put.c").read_text() in (SOURCE / "docs/storage-rpc.md").read_text()


@pytest.mark.parametrize("attached", [False, True])
def test_the_threaded_server_serves_several_clients_on_each_thread(daemon, hosts, attached):
    (client, server), ramdisk = hosts, BUILD / "apps/ramdisk"
    with contextlib.ExitStack() as stack:
        link = stack.enter_context(daemon(host=server, link="af_packet:eth0")).link if attached else "udp"
        key = succeeds(TAGWIRE, "keygen", "--node", "writer").strip()
        serving = stack.enter_context(
            started(*server.enter, "env", f"TAGWIRE_LINK={link}", ramdisk, "serve", 2000, 2, key, ready="serving"))
        check = [*client.enter, ramdisk, "check", f"{server.address}:2000"]
        for each in [stack.enter_context(in_background(*check, "writer")) for _ in range(6)]:
            output, errors = each.communicate(timeout=60)
            assert (each.returncode, errors) == (0, "") and "read back" in output
        assert run(*check).returncode == 1, "a client with another key may not write"
        serving.terminate()
        assert serving.wait(60) == 0


def test_an_older_binary_runs_on_a_library_whose_structs_have_grown_and_the_other_way():
    grown = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/abi")}
    assert succeeds(BUILD / "tests/abi/sized_structs", env=grown) == "passed\n"
    # Only the grown library knows the new field, which also shows that it is the one that was loaded.
    assert succeeds(BUILD / "tests/abi/sized_structs_grown", env=grown) == "a later field gets ok\npassed\n"
    assert succeeds(BUILD / "tests/abi/sized_structs_grown") == "a later field gets not_supported\npassed\n"


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


# These repeat the layouts and the numbers, as a binding does. So they also fail if one of those changes.
Peer = struct(address=c_uint64, identity=c_uint64)
Operation = struct(id=c_uint64, tag=c_uint64)
Counter = struct(name=c_char_p, value=c_uint64)
NodeOptions = struct(size=c_uint32, mtu=c_uint32, link=c_char_p, address=c_char_p, gateway=c_char_p,
                     key_file=c_char_p, node_key_file=c_char_p, allow_list_file=c_char_p, metrics=c_char_p,
                     cores=c_void_p, core_count=c_size_t, spin=c_uint32, security=c_uint32, dscp=c_uint32,
                     vlan=c_uint32)
Work = struct(size=c_uint32, verb=c_uint32, flags=c_uint32, level=c_uint32, context=c_uint64, peer=Peer, tag=c_uint64,
              buffer=c_void_p, length=c_size_t, list=c_void_p, list_count=c_size_t, offset=c_uint64,
              immediate=c_uint64, ignore=c_uint64, min_free=c_uint64, message=c_uint64, timeout_ns=c_int64,
              access=c_uint32, code=c_uint32, atomic_op=c_uint32, atomic_type=c_uint32, operands=c_void_p,
              compare=c_void_p, operands_length=c_size_t, ranges=c_void_p, range_count=c_size_t)
Completion = struct(context=c_uint64, status=c_int32, kind=c_uint8, effect=c_uint8, access=c_uint8,
                    has_immediate=c_uint8, peer=Peer, tag=c_uint64, length=c_uint64, offset=c_uint64,
                    immediate=c_uint64, code=c_uint32, reserved=c_uint32)
EXPOSE, READ, IMMEDIATE, ACCESS_READ, KIND_READ, KIND_TARGET, NO_TARGET, BAD_CONFIGURATION = 5, 8, 16, 1, 4, 9, 7, 100


def test_python_reads_a_target_through_ctypes_alone():
    tw = ctypes.CDLL(str(LIBRARY))
    tw.tw_last_error.restype = tw.tw_status_name.restype = c_char_p
    node, owner, reader = c_void_p(), c_void_p(), c_void_p()
    options = NodeOptions(size=sizeof(NodeOptions), link=b"nonsense", address=b"127.0.0.1")
    assert tw.tw_node_open(byref(options), byref(node)) == BAD_CONFIGURATION and b"nonsense" in tw.tw_last_error()
    options.link = b"udp"
    assert tw.tw_node_open(byref(options), byref(node)) == 0, tw.tw_last_error()
    assert tw.tw_endpoint_open(node, None, byref(owner)) == tw.tw_endpoint_open(node, None, byref(reader)) == 0

    def peer(endpoint):
        address = c_uint64()
        assert tw.tw_endpoint_get_address(endpoint, byref(address)) == 0
        return Peer(address.value, 0)

    def post(endpoint, buffer, **fields):
        operation = Operation()
        work = Work(size=sizeof(Work), buffer=ctypes.addressof(buffer), length=len(buffer), **fields)
        assert tw.tw_post(endpoint, byref(work), byref(operation)) == 0, tw.tw_last_error()
        return operation

    def completion(endpoint):
        done, count = Completion(), c_size_t()
        assert tw.tw_wait(endpoint, byref(done), c_size_t(sizeof(done)), c_size_t(1), byref(count),
                          c_int64(60 * 10**9)) == 0 and count.value == 1
        return done

    data, got = ctypes.create_string_buffer(os.urandom(100_000), 100_000), ctypes.create_string_buffer(99_000)
    target = post(owner, data, verb=EXPOSE, peer=peer(reader), access=ACCESS_READ, context=1)
    read = dict(verb=READ, peer=peer(owner), tag=target.tag, offset=1000, flags=IMMEDIATE, immediate=42, context=2)
    post(reader, got, **read)
    done = completion(reader)
    assert (done.status, done.kind, done.context, got.raw) == (0, KIND_READ, 2, data.raw[1000:])
    done = completion(owner)
    assert (done.kind, done.tag, done.offset, done.length, done.has_immediate, done.immediate, done.peer.address) == (
        KIND_TARGET, target.tag, 1000, 99_000, 1, 42, peer(reader).address)
    post(reader, got, **read)
    assert completion(reader).status == NO_TARGET and tw.tw_status_name(NO_TARGET) == b"no_target"

    counters, found = ctypes.POINTER(Counter)(), {}
    assert tw.tw_endpoint_get_counters(owner, byref(counters)) == 0
    while (each := counters[len(found)]).name:
        found[each.name] = each.value
    assert (found[b"targets_completed"], found[b"bytes_sent"]) == (1, 99_000)
    tw.tw_free(counters)
    tw.tw_endpoint_free(owner)
    tw.tw_endpoint_free(reader)
    tw.tw_node_free(node)
