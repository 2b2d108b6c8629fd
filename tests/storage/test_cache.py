import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cape_spark import InputError
from cape_spark.backbone.pinning import pin_checkpoint
from cape_spark.storage.cache import Cache
from cape_spark.storage.paths import open_path


def test_workers_share_one_copy_and_never_see_half_of_it(tmp_path):
    cache, fills = Cache("run", str(tmp_path)), []

    def fail(folder):
        (folder / "half").touch()
        raise OSError

    def fill(folder):
        fills.append(folder)
        (folder / "whole").touch()

    with pytest.raises(OSError):  # noqa: PT011
        cache.folder("table", fail)
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(lambda _: cache.folder("table", fill), range(8)))
    assert (len(fills), os.listdir(folder)) == (1, ["whole"])


def test_entries_go_when_cleared_or_long_unused(tmp_path):
    stale, cleared, kept = (Cache(scope, str(tmp_path)).folder("table", lambda _: None) for scope in "abc")
    os.utime(stale, (0, 0))
    Cache("b", str(tmp_path)).clear()
    Cache("d", str(tmp_path)).folder("table", lambda _: None)
    assert [folder.exists() for folder in (stale, cleared, kept)] == [False, False, True]


@pytest.mark.parametrize("is_alone", [False, True])
def test_a_night_makes_room_by_dropping_the_last_unless_that_may_be_running(tmp_path, is_alone):
    last, others = (Cache("a", str(tmp_path), series).folder("table", lambda _: None) for series in ("out", "other"))
    Cache("b", str(tmp_path), "out", (time.time() + 1) * is_alone).folder("table", lambda _: None)
    assert (last.exists(), others.exists()) == (not is_alone, True)


def test_each_node_loads_the_weights_that_were_pinned_or_none(tmp_path):
    (weights := tmp_path / "model/weights").parent.mkdir()
    weights.write_text("old")
    pinned = pin_checkpoint("model", open_path(weights.parent), str(tmp_path / "node"))
    pinned.folder()
    weights.write_text("new")
    assert (pinned.folder() / "weights").read_text() == "old"
    with pytest.raises(InputError, match="changed after this run began"):
        replace(pinned, cache_path=str(tmp_path / "another node")).folder()
