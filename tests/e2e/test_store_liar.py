"""A store's client against a server that breaks the rules."""
import os
import pathlib
import stat
import struct

import pytest
from conftest import BUILD, started
from stores import Store, describe, write

PUT, GET, LIST, REMOVE = 1, 2, 3, 4
LINK = stat.S_IFLNK | 0o777


def record(verb, name, mode=stat.S_IFREG | 0o644, data=b"", size=None, attributes=b""):
    """Of a stray, which needs no checksum."""
    facts = struct.pack("<QQqIIIQQQII", len(data) if size is None else size, 0, 0, mode, 2**32 - 1, 2**32 - 1,
                        0, 0, 0, 0, len(attributes)) + attributes
    about = struct.pack("<QQqqHH", 1 + verb, 0, 0, 0, 0, 32) + facts + struct.pack("<IQQ", 0, 0, 0)
    return struct.pack("<HHIIIII", verb, 0, 0, len(name), len(about), 0, len(data)) + name + about + data


def ask_a_liar(words, *answers):
    store, files = Store("unused"), [pathlib.Path(f"answer{index}") for index in range(len(answers))]
    write(dict(zip(files, answers)))
    with started(BUILD / "tests/lying_store", store.address.split(":")[1], *files, ready="listening"):
        return store.run(*words)


def get_from_a_liar(*answers):
    return ask_a_liar(("get", "-r", "t", "deep/out"), *answers)


@pytest.mark.parametrize("words, verb, counts", [(("put", "tree/a", "t/a"), PUT, [1]),
                                                 (("put", "-r", "tree", "t"), PUT, [1, 2, 1]),
                                                 (("rm", "t/a"), REMOVE, [1]),
                                                 (("rm", "-r", "t"), REMOVE, [1])])
def test_a_change_fails_unless_the_server_answers_for_each_object(words, verb, counts):
    write({"tree/a": "new"})
    listing, answer = record(LIST, b"t/a"), record(verb, b"")
    answers = [answer * count for count in counts]
    assert ask_a_liar(words, listing, *answers).returncode == 0
    for index, right in enumerate(answers):
        for wrong in (right[len(answer):], right + answer, right[len(answer):] + listing):
            result = ask_a_liar(words, listing, *answers[:index], wrong, *answers[index + 1:])
            assert (result.returncode, "does not add up" in result.stderr) == (1, True), wrong


def test_no_name_from_a_server_writes_outside_the_folder(folder):
    os.mkdir("outside")
    before, target = describe("outside"), bytes(folder / "outside")
    assert get_from_a_liar(record(LIST, b"t/fine"), record(GET, b"t/fine", data=b"x")).returncode == 0
    for name in (b"t/../../outside/x", b"../outside/x", target + b"/x", b"t/" + target + b"/x",
                 b"t/..", b"t/a\0/../../../outside/x", b"tx", b"t/"):
        for answers in ([record(LIST, name), record(GET, name, data=b"x")], [record(LIST, name, stat.S_IFDIR)],
                        [record(LIST, b"t/fine"), record(GET, name, data=b"x")]):
            assert get_from_a_liar(*answers).returncode == 1, name
    # A link, and then things below it.
    assert get_from_a_liar(record(LIST, b"t/link", LINK), record(GET, b"t/link", LINK, target)).returncode == 0
    for listing in (record(LIST, b"t/link/x"), record(LIST, b"t/link", LINK) + record(LIST, b"t/link/x")):
        result = get_from_a_liar(listing, record(GET, b"t/link/x", data=b"x"))
        assert (result.returncode, os.readlink("deep/out/link")) == (1, str(folder / "outside"))
    assert get_from_a_liar(record(LIST, b"t/link", stat.S_IFDIR | 0o777)).returncode == 0
    for answer in (b"short", record(GET, b"t/fine")[:-1], record(GET, b"t/fine", data=b"x", size=2), b"",
                   record(GET, b"t/fine", stat.S_IFDIR), record(GET, b"t/fine", attributes=b"junk")):
        assert get_from_a_liar(record(LIST, b"t/fine", size=7), answer).returncode == 1
    assert describe("outside") == before
    assert (os.listdir("deep"), sorted(os.listdir("deep/out"))) == (["out"], ["fine", "link"])
