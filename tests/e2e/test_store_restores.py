"""What a restored tree keeps: owners, ACLs, attributes, hard links, devices and holes."""
import json
import os
import pathlib
import re
import shutil
import socket
import subprocess

import pytest
from conftest import NOBODY, TAGWIRE, mounted, report_of, require_root, run, started, succeeds
from stores import CHUNK, Mirrors, data_of, findings, mode_of, store, write

__all__ = ["store"]
SYSTEM = """
mkdir -m 1777 tmp; mkdir -m 2775 shared; mkdir -m 750 home; mkdir -m 0 closed; mkdir dev
for name in setuid setgid capable denied masked plain nobody home/file closed/file; do echo $name >$name; done
chown -R 1000:1000 home; chgrp 50 setgid shared; chown 65534:50 nobody
chmod 4755 setuid; chmod 2750 setgid; chmod 0 closed/file; chmod 640 nobody
setcap cap_net_raw+ep capable
setfacl -m u:1000:- denied; chmod 600 masked; setfacl -m u:1000:rw masked
echo before >shared/before; setfacl -m g:60:rwx,d:g:60:rwx shared; echo after >shared/after; mkdir shared/inner
mkdir inherits; setfacl -m d:u:5:rwx inherits; setfacl -m g:3000000000:r home/file
mkdir shared/bare; setfacl -b shared/bare
ln plain home/hard; ln plain tmp/hard; ln -s plain link; ln -P link hard-link; chown -h 1000:50 link
mkfifo -m 620 fifo; setfacl -m u:1000:r fifo; mknod -m 666 dev/null c 1 3; mknod -m 660 dev/loop9 b 7 9
truncate -s 9M sparse; echo middle | dd of=sparse bs=1M seek=4 conv=notrunc status=none
touch -h -d '1960-01-01 00:00:00.123456789' link fifo home
"""


def make_system(top):
    """It has a shell to run, and one of everything that a file can have."""
    require_root("a system tree")
    os.mkdir(top)
    succeeds("bash", "-ec", SYSTEM, cwd=top)
    succeeds("cp", "--parents", "/bin/sh", *re.findall(r"/\S+", succeeds("ldd", "/bin/sh")), top)
    for name, key in (("plain", "user.a"), ("home", "user.b"), ("link", "trusted.c"), ("closed/file", "user.d")):
        os.setxattr(f"{top}/{name}", key, b"\0\xff" * (name != "home"), follow_symlinks=False)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{top}/socket")
    os.chown(f"{top}/socket", 1000, 1000)


def differences(one, other):
    return succeeds("rsync", "-aHAXn", "--numeric-ids", "--checksum", "--delete", "-i", "--modify-window=-1",
                    f"{one}/", f"{other}/")


@pytest.fixture
def nobody(folder):
    """The words that run the tool as a user with no rights, and with the test's key."""
    require_root("another user")
    succeeds(TAGWIRE, "keygen", "own.key")
    os.chown("own.key", 65534, -1)
    folder.chmod(0o777)
    os.environ["TAGWIRE_KEY_FILE"] = "own.key"
    yield [*NOBODY, shutil.copy(TAGWIRE, folder)]
    del os.environ["TAGWIRE_KEY_FILE"]


@pytest.fixture
def mirrors(nobody):
    """Neither server is root."""
    both = Mirrors()
    with started(*nobody, *both.first.serve_words()[1:], ready="listening"), \
            started(*nobody, *both.second.serve_words()[1:], ready="listening"):
        yield both


def test_a_system_tree_comes_back_as_it_was(mirrors):
    """TAGWIRE_SYSTEM_TREE names another, such as one from debootstrap."""
    if not (tree := os.environ.get("TAGWIRE_SYSTEM_TREE")):
        make_system(tree := "tree")
    report_of(mirrors.run("put", "-r", tree, "t", "--json"))
    # What it would hand down must not reach the restored files.
    os.mkdir("place")
    succeeds("setfacl", "-m", "d:u:1001:rwx", "place")
    for again in (False, True):
        report = report_of(mirrors.run("get", "-r", "t", "place/out", "--json"))
        assert (differences(tree, "place/out"), report["count"] == 0) == ("", again)
    assert succeeds("chroot", "place/out", "/bin/sh", "-c", "echo runs") == "runs\n"
    assert report_of(mirrors.run("put", "-r", tree, "t", "--json"))["count"] == 0
    assert findings(mirrors, status=0) == set()


def test_a_change_of_facts_alone_reaches_the_restore_through_a_repair(mirrors):
    make_system("tree")
    mirrors.ok("put", "-r", "tree", "t")
    mirrors.ok("get", "-r", "t", "out")
    succeeds("bash", "-ec", "setfacl -b denied shared; chown 7 setuid; setcap -r capable; ln masked more", cwd="tree")
    os.removexattr("tree/home", "user.b")
    mirrors.first.ok("put", "-r", "tree", "t")
    mirrors.ok("verify", "--repair")
    mirrors.second.ok("get", "-r", "t", "out")
    assert differences("tree", "out") == ""


def test_a_restore_without_root_opens_nothing_and_says_what_it_could_not_set(mirrors, nobody):
    make_system("tree")
    mirrors.ok("put", "-r", "tree", "t")
    for _ in range(2):
        result = run(*nobody, *mirrors.words("get", "-r", "t", "out", "--json")[1:])
        assert result.returncode == 0, result.stderr
        unset = {re.match(r"cannot restore the (.*?) of", each)[1] for each in json.loads(result.stdout)["warnings"]}
        assert unset == {"owner", "group", "ACL", "attributes", "device file"}
        modes = {"setuid": 0o755, "setgid": 0o700, "nobody": 0o600, "denied": 0o600, "masked": 0o600, "home": 0o700,
                 "shared": 0o700, "tmp": 0o1777, "plain": 0o644}
        assert {name: mode_of(f"out/{name}") for name in modes} == modes
    assert os.path.samefile("out/plain", "out/tmp/hard")


def test_a_file_whose_acl_or_group_cannot_go_with_it_is_closed(mirrors):
    make_system("tree")
    mirrors.ok("put", "-r", "tree", "t")
    mirrors.ok("put", "tree/denied", "alone")
    for name in ("t/denied", "alone"):
        mirrors.ok("get", name, "single")
        assert mode_of("single") == mode_of(f"first/{name}") == 0o600
        os.remove("single")
    mirrors.ok("put", "tree/nobody", "group/alone")
    mirrors.ok("get", "group/alone", "single")
    mirrors.ok("get", "-r", "group", "out")
    assert (mode_of("single"), mode_of("out/alone"), os.stat("out/alone").st_gid) == (0o600, 0o640, 50)
    with mounted("plain", "-t", "ramfs", "none"):
        result = mirrors.run("get", "-r", "t", "plain/out")
        assert (result.returncode, "cannot restore the ACL" in result.stderr) == (1, True)
        assert [mode_of(f"plain/out/{name}") & 0o77 for name in ("denied", "masked", "shared")] == [0] * 3


def test_holes_stay_holes(store):
    write({"tree/beside": "small"})
    with open("tree/image", "wb") as image:
        for gibibytes in range(5):
            os.pwrite(image.fileno(), data_of(CHUNK, gibibytes), (gibibytes << 30) + 4096)
        image.truncate(5 << 30)
    store.ok("put", "-r", "tree", "t")
    store.ok("get", "-r", "t", "out")
    store.ok("put", "out/image", "alone")
    store.ok("get", "alone", "single")
    for path in ("store/t/image", "out/image", "store/alone", "single"):
        assert (os.stat(path).st_size, os.stat(path).st_blocks * 512 < 6 * CHUNK) == (5 << 30, True), path
        with open(path, "rb") as copy:
            for index in range(5):
                assert os.pread(copy.fileno(), CHUNK, (index << 30) + 4096) == data_of(CHUNK, index)
    with open("small", "wb") as small:
        os.pwrite(small.fileno(), b"middle", 70 * CHUNK)
        small.truncate(71 * CHUNK)
    store.ok("put", "small", "small")
    assert store.get("small") == pathlib.Path("small").read_bytes()


def test_a_killed_restore_leaves_no_part_of_a_file_and_the_next_clears_up(store):
    write({"tree/file": data_of(CHUNK)})
    store.ok("put", "-r", "tree", "t")
    killer = ["strace", "-o", "/dev/null", "-e", "inject=renameat:signal=KILL"]
    assert subprocess.run([*killer, *store.words("get", "-r", "t", "out")]).returncode == -9
    assert (os.listdir("out"), mode_of("out/.tagwire-get-0")) == ([".tagwire-get-0"], 0o700)
    store.ok("get", "-r", "t", "out")
    assert differences("tree", "out") == ""
