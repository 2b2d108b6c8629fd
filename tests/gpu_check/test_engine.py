"""Whole searches on the CUDA branches, and the check at load."""

import sys

import numpy as np
import pytest

from cape_spark.backbone.kernels import fused
from cape_spark.recommending.tasks import Worker, kernel_notes
from tests.backbone.shop import HISTORIES, Shop, pools, scores_of
from tests.backbone.test_contract import assert_matches_transformers, awkward_tokens
from tests.backbone.test_engine import change_weights
from tests.brute_force import make_requests
from tests.tiny_backbone import random_semantic_ids

REQUESTS = make_requests(HISTORIES, exclude_seen=False)
NARROW_T5 = {"d_kv": 32, "num_heads": 2, "d_ff": 64}
SHORT_TEXT = {"prompt": "Had {history}:", "separator": ",", "suffix": "\n"}


def small_shop(folder, family="t5", config=None, **settings):
    """Small enough for the interpreter."""
    config = {"num_layers": 1, "num_hidden_layers": 1} | (config or NARROW_T5)
    tokens = list(random_semantic_ids(range(40), depth=2).values())
    return Shop(folder, family, tokens=tokens, config=config, **settings)


@pytest.mark.parametrize(
    ("family", "config", "settings"),
    [
        ("t5", NARROW_T5 | {"num_layers": 2}, {}),
        ("qwen3", {"num_attention_heads": 2, "num_key_value_heads": 1}, SHORT_TEXT | {"softmax": "codebook"}),
    ],
)
def test_the_kernels_pass_their_check_and_no_later_batch_needs_another(gpu, tmp_path, family, config, settings):
    shop = small_shop(tmp_path, family, config, **settings)
    engine = shop.engine("cuda:0")
    assert engine.backbone.kernel_fault is None
    checked = gpu and set(gpu.variants)

    [pool], [exact] = (pools(own, REQUESTS, [shop.add_all]) for own in (engine, shop.engine()))

    for row in range(len(REQUESTS)):
        assert scores_of(pool, row) == pytest.approx(scores_of(exact, row), abs=0.03)
    np.testing.assert_array_equal(pool.items[:, 0], exact.items[:, 0])
    if gpu:
        assert len(checked) >= 5
        assert set(gpu.variants) == checked
        assert all(touched <= counted for _, counted, touched in gpu.kernel_bytes)


@pytest.mark.parametrize(("family", "softmax"), [("t5", "vocabulary"), ("qwen2", "legal"), ("llama", "codebook")])
def test_plain_torch_on_a_gpu_gives_what_transformers_gives(gpu, tmp_path, family, softmax):
    assert_matches_transformers(Shop(tmp_path, family, tokens=awkward_tokens(), softmax=softmax), "cuda:0")


def failing_compile(*_):
    raise RuntimeError("at 12:4:\nFailed to find C compiler.")


def with_one_wrong_score(self, logits, tokens):
    log_probs = fused.Layers.log_probs(self, logits, tokens)
    log_probs[-1] -= 0.5
    return log_probs


def with_a_child_lost(self, *inputs):
    keys = fused.Layers.child_keys(self, *inputs)
    keys[:, 0] = keys[:, 1]
    return keys


@pytest.mark.parametrize(
    ("step", "broken", "fault"),
    [
        ("normalise", failing_compile, "Failed to find C compiler."),
        ("feed_forward", lambda _, hidden, __: hidden, "log-probabilities differ"),
        ("feed_forward", lambda _, hidden, __: hidden / 0, "not finite"),
        ("log_probs", with_one_wrong_score, "log-probabilities differ"),
        ("child_keys", with_a_child_lost, "other beams"),
        (None, None, "cape_spark.backbone.kernels.fused"),
    ],
)
def test_a_kernel_that_fails_leaves_the_lists_to_plain_torch_and_says_so(
    gpu, tmp_path, monkeypatch, step, broken, fault
):
    if step:
        # The other steps are plain, which spares the interpreter.
        monkeypatch.setattr(
            fused, "Fused", type("Broken", (fused.Layers,), {"__init__": lambda *_: None, step: broken})
        )
    else:
        monkeypatch.setitem(sys.modules, fused.__name__, None)
    shop = small_shop(tmp_path)

    engine = shop.engine("cuda:0")
    [pool] = pools(engine, REQUESTS, [shop.add_all])

    [note] = kernel_notes([Worker("host", 1, "0", "cuda:0", 1, engine.backbone.kernel_fault)] * 2)
    assert fault in note
    np.testing.assert_allclose(pool.log_prob, shop.engine().log_probs(REQUESTS, pool.items), atol=0.03)


def test_the_results_of_wo_may_pass_fp16s_range(gpu, tmp_path):
    shop = small_shop(tmp_path, config={"d_kv": 24})  # which the kernels do not take
    change_weights(shop, lambda name, weight: weight * 1000 if "Dense" in name else weight)
    [exact] = pools(shop.engine(), REQUESTS)

    for engine in (shop.engine(dtype="float16"), shop.engine("cuda:0")):
        np.testing.assert_allclose(engine.log_probs(REQUESTS, exact.items), exact.log_prob, atol=0.03)
    assert "not 24" in engine.backbone.kernel_fault
