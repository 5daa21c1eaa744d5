"""The examples in the README and the manual. Only `console` blocks, which need a real machine, are left out."""
import os
import re

import pytest
from conftest import BUILD, SOURCE, TAGWIRE, TAGWIRED, succeeds
from volumes import Volume

PAGES = [SOURCE / "README.md", SOURCE / "CHANGELOG.md", *sorted(SOURCE.glob("docs/*.md"))]
SCAFFOLD = """
#include <tagwire/tagwire.hpp>
using namespace tagwire;
using namespace std::chrono_literals;
extern Node node; extern Endpoint endpoint; extern Peer server; extern Key key;
"""
C_SCAFFOLD = """
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <tagwire/tagwire.h>
enum { PUT_TAG };
extern struct Request { uint64_t target, length; }* request;
extern tw_node* node; extern tw_endpoint* endpoint; extern tw_peer server, client; extern uint64_t key, length;
extern char* data; extern uint8_t writers_key[TW_PUBLIC_KEY_SIZE];
void start_thread(tw_endpoint* own); tw_status put(tw_endpoint* own, tw_peer to);
void handle(const tw_completion* done);
"""


def blocks(language):
    return [pytest.param(block, id=f"{page.stem}-{index}") for page in PAGES for index, block in enumerate(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))]


@pytest.mark.parametrize("block", blocks("sh"))
def test_commands_run(block, alone_host, folder):
    """With a network, a /run and processes of its own."""
    (folder / "build").mkdir()
    for name, target in {"dev": SOURCE / "dev", "README.md": SOURCE / "README.md", "apps": SOURCE / "apps",
                         "build/tagwire": TAGWIRE, "build/tagwired": TAGWIRED, "build/release": BUILD}.items():
        (folder / name).symlink_to(target)
    script = "mount -t tmpfs none /run\n" + re.sub(r"(?m)^\./dev test.*", "", block)
    succeeds(*alone_host.enter, "unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "bash", "-ec",
             script, env={**os.environ, "PATH": f"{folder}/build:{os.environ['PATH']}"})


@pytest.mark.parametrize("language, scaffold, compiler", [
    ("c", C_SCAFFOLD, ["gcc", "-std=c11", "-Werror", "-xc"]), ("cpp", SCAFFOLD, ["g++", "-std=c++20", "-xc++"])],
    ids=["c", "cpp"])
def test_code_compiles(language, scaffold, compiler):
    parts = [block.values[0] for block in blocks(language) if "int main" not in block.values[0]]
    source = scaffold + "".join(f"void part{index}() {{\n{part}}}\n" for index, part in enumerate(parts))
    assert parts
    succeeds(*compiler, "-fsyntax-only", "-I", SOURCE / "engine/include", "-", input=source)


@pytest.mark.parametrize("language, example", [
    ("python", "examples/put.py"), ("rust", "bindings/rust/examples/put.rs")])
def test_the_bindings_pages_show_their_examples_as_they_are(language, example):
    assert [each.values[0] for each in blocks(language)] == [(SOURCE / "apps" / example).read_text()]


def test_the_c_reference_names_every_call_and_option():
    header = re.sub(r"(?s)/\*.*?\*/", "", (SOURCE / "engine/include/tagwire/tagwire.h").read_text())
    page = (SOURCE / "docs/c-reference.md").read_text()
    calls = [" ".join(each.split()) for each in re.findall(r"(?ms)^TW_API (.*?);", header)]
    fields = [name for body in re.findall(r"(?s)struct tw_(?:\w+_options|node_info|path|message) {(.*?)}", header)
              for name in re.findall(r"(\w+)(?:\[\w+\])?;", body)]
    assert len(calls) > 30 and len(fields) > 40
    assert [each for each in calls + fields if f"`{each.removeprefix('tw_status ')}`" not in page] == []


def test_the_file_of_volumes_serves_each(folder):
    block, = (each.values[0] for each in blocks("toml") if "[[volume]]" in each.values[0])
    (folder / "volumes.toml").write_text(block)
    volume, _ = map(Volume, re.findall('file = "(.*)"', block))
    with volume.serving(path="--config=volumes.toml"):
        assert len(succeeds(TAGWIRE, "volume", "list", "--connect", volume.address).splitlines()) == 3


@pytest.mark.parametrize("block", [each for each in blocks("toml") if "[[volume]]" not in each.values[0]])
def test_configurations_are_valid(block, folder):
    (folder / "node.toml").write_text(block.replace('group = "tagwire"', 'group = "0"'))
    succeeds(TAGWIRE, "keygen", "cluster.key")
    succeeds(TAGWIRED, "--config", "node.toml", "--check")


@pytest.mark.parametrize("block", blocks("yaml"))
def test_prometheus_takes_its_configuration(block, folder):
    (folder / "own.yml").write_text(block.replace("/usr/share/tagwire", str(SOURCE / "apps/packaging")))
    succeeds("promtool", "check", "config", "own.yml")


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings]
