"""Programs that only the tests need, most of which the Makefile installs in .tools."""

import os
import shutil

import pytest

from tests.jobs import BIN, ROOT

TOOLS = ROOT / ".tools"


def require(found, what):
    """CI never skips."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing; .ci/run installs it")
    return found


def program(name):
    folders = (BIN, TOOLS / "bin", TOOLS / "node_modules/.bin", os.environ["PATH"])
    return require(shutil.which(name, path=os.pathsep.join(map(str, folders))), name)
