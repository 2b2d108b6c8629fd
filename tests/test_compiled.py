"""The kernels' cache, seen from fresh imports of a small package."""

import importlib
import pkgutil
import shutil
import sys
import tempfile

import numba
import pytest

import cape_spark
from cape_spark import compiled
from cape_spark.user_cache import cache_folder

FILES = {
    "sizes": "from typing import NamedTuple\nWIDTH = 128\nclass Pair(NamedTuple):\n    first: int\n    second: int\n",
    "helpers": "from numba import njit\n@njit(inline='always')\ndef scale(x):\n    return x * 1\n",
    "kernel": (
        "from cape_spark.compiled import compiled\nfrom shop.helpers import scale\nfrom shop.sizes import WIDTH, Pair\n"
        "@compiled\ndef kernel(pair):\n    return scale(WIDTH) * pair.first\n"
    ),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Installs the package in a new place, with one change, and returns its result and whether it had to compile."""
    monkeypatch.setattr(compiled, "_folder", lambda: tmp_path)

    def run(old="", new="", zipped=False):
        place = tmp_path / f"copy-{len(list(tmp_path.glob('copy-*')))}"
        (place / "shop").mkdir(parents=True)
        for name, text in (FILES | {"__init__": ""}).items():
            (place / f"shop/{name}.py").write_text(text.replace(old, new))
        with monkeypatch.context() as patch:
            patch.syspath_prepend(shutil.make_archive(place, "zip", place) if zipped else place)
            try:
                module = importlib.import_module("shop.kernel")
                return module.kernel(module.Pair(first=1, second=3)), bool(module.kernel.stats.cache_misses)
            finally:
                for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
                    del sys.modules[name]

    return run


def test_a_kernel_is_compiled_again_only_when_something_that_it_uses_has_changed(run):
    assert run() == (128, True)
    assert run() == run(zipped=True) == (128, False)
    assert run("WIDTH = 128", "OTHER = 1\nWIDTH = 128") == (128, False)
    assert run("WIDTH = 128", "WIDTH = 256") == (256, True)
    assert run("x * 1", "x * 4") == (512, True)
    assert run("first: int\n    second: int", "second: int\n    first: int") == (128, True)


def test_a_file_that_was_cut_short_is_made_anew(run, tmp_path):
    run()
    (file,) = tmp_path.glob("*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert [run(), run()] == [(128, True), (128, False)]


def test_kernels_run_where_nothing_can_be_written(run, monkeypatch):
    monkeypatch.setattr(compiled, "_folder", lambda: None)
    assert run() == (128, True)


def test_the_folder_is_the_first_that_can_be_made_and_is_the_users_own(tmp_path, monkeypatch):
    (blocked := tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert cache_folder("kernels", str(tmp_path / "given")).is_relative_to(tmp_path / "given")
    assert cache_folder("kernels", str(blocked)).is_relative_to(tmp_path / "home")
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    assert cache_folder("kernels").is_relative_to(tmp_path / "tmp")
    monkeypatch.setattr("os.getuid", lambda: 54321)
    assert cache_folder("kernels") is None


def test_no_kernel_of_ours_has_a_key_that_differs_between_processes():
    for found in pkgutil.walk_packages(cape_spark.__path__, "cape_spark."):
        if "import compiled" in found.module_finder.find_spec(found.name).loader.get_source(found.name):
            for value in vars(importlib.import_module(found.name)).values():
                if isinstance(value, numba.core.dispatcher.Dispatcher):
                    assert " at 0x" not in repr(list(compiled._describe(value, set()))), value
