"""Each release, today's build, and every_call.cpp built against each."""
import pathlib
import tempfile
from collections.abc import Iterator

import pytest

from tests.compat.programs import EVERY_CALL, compiled
from tests.compat.releases import RELEASES, SOURCE, Version, built
from tests.e2e.conftest import BUILD, folder

__all__ = ["folder"]

TODAY = Version(SOURCE, BUILD.resolve())


@pytest.fixture(scope="session", params=RELEASES)
def release(request: pytest.FixtureRequest) -> Version:
    return built(request.param)


@pytest.fixture(scope="session")
def today() -> Version:
    return TODAY


@pytest.fixture(params=["release_first", "today_first"])
def pair(request: pytest.FixtureRequest, release: Version, today: Version) -> tuple[Version, Version]:
    """The two versions, in each order."""
    return (release, today) if request.param == "release_first" else (today, release)


@pytest.fixture(scope="session")
def old_program(release: Version, tmp_path_factory: pytest.TempPathFactory) -> pathlib.Path:
    return compiled(EVERY_CALL, release, tmp_path_factory.mktemp("old") / "every_call", f"-I{SOURCE}")


@pytest.fixture(scope="session")
def rebuilt_program(today: Version, tmp_path_factory: pytest.TempPathFactory) -> pathlib.Path:
    return compiled(EVERY_CALL, today, tmp_path_factory.mktemp("rebuilt") / "every_call", f"-I{SOURCE}")


@pytest.fixture(autouse=True)
def on_disk(folder: pathlib.Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Each test works in a folder on a disk, which mapped files need, and its default link is the loopback."""
    monkeypatch.setenv("TAGWIRE_LINK", "udp")
    monkeypatch.setenv("FI_TAGWIRE_ADDRESS", "127.0.0.1")
    with tempfile.TemporaryDirectory(prefix="tagwire-", dir="/var/tmp") as name:
        monkeypatch.chdir(name)
        yield
