from contextlib import ExitStack
from functools import cache

import pytest

from tests.storage.emulators import STORES


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    """Starts a store's emulator when it is first asked for by name."""
    with ExitStack() as running:
        yield cache(lambda name: running.enter_context(STORES[name](tmp_path_factory.mktemp(name))))
