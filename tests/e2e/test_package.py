"""The .deb, installed over this system's folders in a mount namespace, which leaves them as they are."""
import re

import pytest
from conftest import BUILD, OVERLAY_SYSTEM, PACKAGING, SOURCE, TAGWIRE, TAGWIRED, succeeds

INSTALLED = OVERLAY_SYSTEM + """
mount -t tmpfs none /run
groupadd --system tagwire
dpkg -i tagwire_*.deb

tagwire demo
cp /usr/share/doc/tagwire/examples/* .
g++ -std=c++20 put.cpp $(pkg-config --cflags --libs tagwire) -o put
./put server & ./put client
wait $!
gcc -std=c11 put.c $(pkg-config --cflags --libs tagwire-c) -Werror -o put-c
./put-c server & ./put-c client
wait $!
gcc ramdisk.c $(pkg-config --cflags --libs tagwire-c) -o ramdisk
./ramdisk serve 2000 2 & ./ramdisk check 127.0.0.1:2000
kill $!
wait $!
gcc tagged_rma.c -lfabric -o tagged_rma && ./tagged_rma
nm -DC --defined-only $(pkg-config --variable=libdir tagwire)/libtagwire.so.0 | cut -c 20- >symbols
for unit in tagwired tagwire-store tagwire-volume@web; do
  systemd-analyze verify $unit.service
  systemd-analyze security --offline=true --threshold=30 $unit.service
done

tagwire check | grep '^warning *daemon'
chown root: /etc/tagwire/cluster.key
tagwire check --config /etc/tagwire/tagwired.toml | grep -o 'chown tagwire: [a-z/.]*' | sh

# As the unit runs it. Like systemd, leave out what a container has no way to give.
capabilities=$(sed -n 's/^AmbientCapabilities=//p' /lib/systemd/system/tagwired.service | tr 'A-Z ' 'a-z\\n' |
  cut -c 5- | grep -Fxf <(setpriv --dump | sed -n 's/^Capability bounding set: //p' | tr , '\\n') |
  sed 's/^/+/' | paste -sd,)
install -d -o tagwire /run/tagwire
sed -i 's/^link = .*/link = "af_xdp:eth0"/' /etc/tagwire/tagwired.toml
setpriv --reuid=tagwire --regid=tagwire --clear-groups --no-new-privs --inh-caps=$capabilities \\
  --ambient-caps=$capabilities tagwired --config /etc/tagwire/tagwired.toml &
until [ -S /run/tagwire/tagwired.sock ]; do kill -0 $!; sleep 0.1; done
setpriv --reuid=65534 --regid=65534 --groups=tagwire tagwire check
kill $!
wait $!
grep -x RuntimeDirectoryPreserve=yes /lib/systemd/system/tagwired.service
dpkg --purge tagwire
test -s /etc/tagwire/cluster.key
"""


def test_installed_from_the_deb_it_runs_and_a_program_builds_with_pkg_config_alone(hosts, folder):
    succeeds(PACKAGING / "make-deb", BUILD, folder)
    hosts[1].bring_up("lo")
    output = succeeds(*hosts[1].enter, "unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "env",
                      "--unset=TAGWIRE_LINK", "bash", "-ec", INSTALLED)
    assert all(words in output for words in ("demo passed", "read back", "has read 18", "has af_xdp:eth0"))
    assert output.count("server has it") == 2
    symbols = (folder / "symbols").read_text().splitlines()
    assert len(symbols) > 30 and [each for each in symbols if not re.match(r"TAGWIRE_0\.|tw_", each)] == []


def options_of(*command):
    text = succeeds(*command, "--help")
    commands = re.findall(r"^  (\w+) ", text.partition("Subcommands:")[2], re.MULTILINE)
    return {*re.findall(r"^  (?:-r,)?(--[\w-]+)", text, re.MULTILINE), *commands}.union(
        *(options_of(*command, each) for each in commands)) - {"--version"}


def test_the_man_pages_have_every_command_option_and_key():
    keys = re.findall(r'^      \{"(\w+)",', (SOURCE / "apps/daemon/config.cpp").read_text(), re.MULTILINE)
    assert len(keys) > 20
    for page, words in (("tagwire.1", options_of(TAGWIRE)), ("tagwired.8", {*options_of(TAGWIRED), *keys})):
        text = succeeds("man", "--no-hyphenation", "-E", "ascii", "-l", PACKAGING / page)
        assert [word for word in words if word not in text] == []


@pytest.mark.parametrize("line, expected", [
    ("tagwire ch", "check"), ("tagwire store r", "rm"), ("tagwire volume a", "attach"),
    ("tagwire store put --rec", "--recursive"), ("tagwire capture --de", "--decrypt"),
    ("tagwire ping --link af_xdp:lo", "lo"), ("tagwire perf --security n", "none"),
    ("tagwire perf rpc-g", "rpc-get"), ("tagwired --ch", "--check")])
def test_bash_completes(line, expected):
    script = ('. "$0"; COMP_WORDBREAKS=" :" COMP_LINE=$1 COMP_POINT=${#1}; _tagwire "$2/${1%% *}"; '
              'echo "${COMPREPLY[@]}"')
    assert succeeds("bash", "-c", script, PACKAGING / "tagwire.bash", line, TAGWIRE.parent) == expected + "\n"
