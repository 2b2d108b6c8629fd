import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cape_spark.storage.cache import Cache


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
