"""How the model stage runs on GPUs. The tasks here run in this process, on a CPU."""

import threading
import weakref
from types import SimpleNamespace

import pytest
import torch

from cape_spark.backbone import stage as stages
from cape_spark.backbone.lanes import Lanes
from tests.backbone.shop import HISTORIES, Shop, pools
from tests.brute_force import make_requests


@pytest.mark.parametrize(("master", "tasks"), [("local[8]", [35, 35]), ("yarn", [17, 18, 17, 18])])
def test_a_gpus_task_takes_many_chunks_on_threads_and_leaves_no_model_behind(tmp_path, monkeypatch, master, tasks):
    shop, shares, models, both = Shop(tmp_path), [], [], threading.Barrier(2, timeout=60)

    def run_tasks(_spark, _title, work, inputs):
        shares.extend(map(len, inputs))
        return [work(share) for share in inputs]

    def work(number):
        if number < 2:
            both.wait()
        models.append(weakref.ref(stage.engine().backbone.model))
        assert len({id(model()) for model in models if model()}) == 1
        return number, pools(stage.engine(), make_requests(HISTORIES[:1], False))[0].items.tolist()

    monkeypatch.setattr(stages, "run_tasks", run_tasks)
    monkeypatch.setattr(stages, "gpu_slots", lambda *_: 2)
    monkeypatch.setattr(stages.ModelStage, "catalog", lambda _: SimpleNamespace(trie=shop.trie))
    weights = type("Weights", (), {"folder": lambda _: shop.folder})()
    stage = stages.ModelStage(shop.settings, shop.engine().recommend, weights, None, None)

    results = stage.run(SimpleNamespace(sparkContext=SimpleNamespace(master=master)), "Testing", work, range(70))

    items = pools(shop.engine(), make_requests(HISTORIES[:1], False))[0].items.tolist()
    assert results == [(number, items) for number in range(70)]
    assert shares == tasks
    assert not any(model() for model in models)


def test_a_thread_waits_for_a_lane_but_not_for_its_own():
    lanes, entered = Lanes(torch.device("cpu"), 1), threading.Event()

    def enter():
        with lanes.taken():
            entered.set()

    with lanes.taken(), lanes.taken():
        (other := threading.Thread(target=enter)).start()
        assert not entered.wait(0.1)
    other.join()
    assert entered.is_set()
