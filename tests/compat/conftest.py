"""Each test has a home of its own, and works in a folder on a disk."""
import pytest

from tests.compat.running import scratch_home


@pytest.fixture(autouse=True)
def folder():
    with scratch_home() as made:
        yield made
