import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cape_spark import BusyError
from cape_spark.storage import leases
from cape_spark.storage.leases import holding, holding_if_free
from cape_spark.storage.paths import open_path

HOLD = """
import sys, time
from cape_spark.storage.leases import holding
from cape_spark.storage.paths import open_path
with holding(open_path(sys.argv[1]), "night"):
    print(flush=True)
    time.sleep(300)
"""


@pytest.fixture
def elsewhere(monkeypatch):
    """Every rival seems to be on another machine."""
    monkeypatch.setattr(leases._Claim, "is_alive_here", lambda _: None)


def take_turns(folder, turns):
    inside = []

    def enter(_):
        with holding(folder, "publishing", queue=True):
            inside.append(None)
            time.sleep(0.01)
            crowd = len(inside)
            inside.pop()
            return crowd

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(enter, range(turns))) == {1}
    assert not folder.children()


def test_holders_take_turns(tmp_path):
    take_turns(open_path(tmp_path), 12)


@pytest.mark.usefixtures("elsewhere")
def test_holders_on_other_machines_take_turns_on_an_object_store(emulator):
    store = emulator("s3")
    take_turns(open_path(f"{store.uri}/leases", store.hadoop), 4)


def test_a_copy_leaves_while_the_holder_lives_and_takes_over_at_once_when_it_is_killed(tmp_path):
    folder = open_path(tmp_path)
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            with pytest.raises(BusyError, match="busy with night"), holding(folder, "night"):
                pass
        finally:
            holder.kill()
    with holding_if_free(folder, "night") as is_free:
        assert is_free


@pytest.mark.usefixtures("elsewhere")
def test_a_holder_elsewhere_shows_life_by_renewing(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    with holding(open_path(tmp_path), "night") as lease:
        with pytest.raises(BusyError), holding(open_path(tmp_path), "night"):
            pass
        lease.check()


@pytest.mark.usefixtures("elsewhere")
def test_a_silent_holder_loses_the_lease_and_learns_of_it(tmp_path):
    with holding(open_path(tmp_path), "night") as stalled:
        with holding_if_free(open_path(tmp_path), "night") as is_free:
            assert not is_free
        os.utime(next(tmp_path.iterdir()), (1, time.time() - leases.EXPIRY_SECONDS - 5))
        with holding(open_path(tmp_path), "night"), pytest.raises(BusyError, match="stalled"):
            stalled.check()
