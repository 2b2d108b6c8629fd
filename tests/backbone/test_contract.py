"""Every backbone gives the beams and the scores that `transformers` gives."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from cape_spark.arrays import PAD
from cape_spark.ranking.pool import Origin
from tests.backbone.reference import Reference
from tests.backbone.shop import HISTORIES, ITEMS, Shop, pools, scores_of
from tests.brute_force import make_requests
from tests.tiny_backbone import random_semantic_ids, spell

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda:0", marks=needs_gpu)]
LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 8192}

# On a CPU, heads of 32 take the compiled attention, and heads of 16 take torch's, as a GPU does.
BACKBONES = {
    "t5": {},
    "t5, compiled": {"config": {"d_kv": 32, "d_model": 128, "d_ff": 256}},
    "t5, gated and untied": {"config": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}},
    "t5, unscaled": {"config": {"scale_decoder_outputs": False, "tie_word_embeddings": True}},
    "t5, text prompt": {"prompt": "Next after {history}?", "separator": " and ", "suffix": " end</s>"},
    "qwen2": {"family": "qwen2"},
    "qwen2, compiled and tied": {"family": "qwen2", "config": {"head_dim": 32, "tie_word_embeddings": True}},
    "qwen2, rope_theta alone": {"family": "qwen2", "config": {"rope_parameters": None, "rope_theta": 90.0}},
    "qwen2, bare prompt": {"family": "qwen2", "prompt": "{history}", "separator": "", "suffix": ""},
    "qwen3": {"family": "qwen3"},
    "qwen3, compiled, yarn": {"family": "qwen3", "config": {"head_dim": 64, "rope_parameters": YARN}},
    "llama": {"family": "llama"},
    "llama 3": {
        "family": "llama",
        "config": {"rope_parameters": None, "rope_theta": 700.0, "rope_scaling": {"rope_type": "llama3", **LLAMA_3}},
    },
    "plugin": {"family": "qwen2", "plugin": "tests.backbone.plugin:Uncached"},
}
FOUR_PATHS = ["t5", "t5, compiled", "qwen2", "qwen2, compiled and tied"]


def assert_matches_transformers(shop, device="cpu", width=6, **search):
    reference, requests = Reference(shop.settings, shop.trie), make_requests(HISTORIES, exclude_seen=False)
    engine = shop.engine(device, width=width, dtype="float32")
    [pool] = pools(engine, requests, [shop.add_all], **search)
    forced = engine.log_probs(requests, pool.items)

    np.testing.assert_allclose(forced, pool.log_prob, atol=1e-4)
    for row, history in enumerate(HISTORIES):
        prefixes, wholes = reference.log_probs(history)
        beam = [item for codes in reference.beams(prefixes, width, **search)[-1] for item in reference.items[codes]]
        expected = {item: wholes[codes] for codes, items in reference.items.items() for item in items}
        assert list(scores_of(pool, row, Origin.BEAM)) == sorted(beam, key=lambda item: (-expected[item], item))
        assert scores_of(pool, row) == pytest.approx(expected, abs=1e-4)


def awkward_tokens():
    """IDs of two, three and four codes, two items on one ID, and an item with none."""
    tokens = list(random_semantic_ids(range(ITEMS)).values())
    tokens[8:12] = [[*tokens[8], f"<d_{code}>"] for code in range(4)]
    tokens[12:14] = spell([9, 0]), spell([9, 1])
    tokens[14], tokens[30] = tokens[2], []
    return tokens


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", BACKBONES)
def test_beams_and_scores_are_those_of_transformers(tmp_path, name, device):
    assert_matches_transformers(Shop(tmp_path, tokens=awkward_tokens(), **BACKBONES[name]), device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("softmax", ["vocabulary", "codebook", "legal"])
@pytest.mark.parametrize("name", FOUR_PATHS)
def test_each_softmax_with_only_some_items_eligible(tmp_path, name, softmax, device):
    eligible = np.array([bool(tokens) and tokens[0] != "<a_1>" for tokens in awkward_tokens()])
    eligible[[2, 20]] = False
    shop = Shop(tmp_path, tokens=awkward_tokens(), eligible=eligible, softmax=softmax, **BACKBONES[name])
    assert_matches_transformers(shop, device, width=12)


@pytest.mark.parametrize("stacks", [["decoder"], ["encoder"], ["encoder", "decoder"]])
def test_a_t5_may_store_embeddings_of_its_own_for_each_stack(tmp_path, stacks):
    shop, file = Shop(tmp_path), tmp_path / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    for shift, stack in enumerate(stacks, 1):
        weights[f"{stack}.embed_tokens.weight"] = weights["shared.weight"].roll(shift, 0)
    save_file(weights, file, {"format": "pt"})
    assert_matches_transformers(shop)


@pytest.mark.parametrize("width", [4, 60])
@pytest.mark.parametrize("name", FOUR_PATHS)
def test_an_id_may_be_a_prefix_of_another_when_a_suffix_ends_it(tmp_path, name, width):
    tokens = awkward_tokens()
    tokens[15:19] = tokens[8][:3], tokens[0][:1], tokens[1][:2], tokens[3][:1]
    assert_matches_transformers(Shop(tmp_path, tokens=tokens, **BACKBONES[name]), width=width)


@pytest.mark.parametrize(("width", "groups", "penalty"), [(6, 3, 0.7), (8, 3, 5.0), (6, 2, 0.0)])
def test_diverse_search_charges_for_the_codes_of_earlier_groups(tmp_path, width, groups, penalty):
    assert_matches_transformers(Shop(tmp_path, tokens=awkward_tokens()), width=width, groups=groups, penalty=penalty)


@pytest.mark.parametrize("family", ["t5", "qwen2", "qwen3", "llama"])
def test_the_beam_is_that_of_generate(tmp_path, family):
    shop = Shop(tmp_path, family, suffix="")
    reference = Reference(shop.settings, shop.trie)

    [pool] = pools(shop.engine(width=5), make_requests(HISTORIES, exclude_seen=False))
    codes, scores = reference.generate(HISTORIES, 5)

    assert pool.items.tolist() == [[reference.items[tuple(beam)][0] for beam in row] for row in codes.tolist()]
    np.testing.assert_allclose(pool.log_prob, scores, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.05), ("bfloat16", 0.4)])
@pytest.mark.parametrize("family", ["t5", "qwen3"])
def test_sixteen_bits_stay_close_to_fp32(tmp_path, family, dtype, tolerance, device):
    shop, requests = Shop(tmp_path, family), make_requests(HISTORIES, exclude_seen=False)

    [pool] = pools(shop.engine(device, dtype=dtype), requests, [shop.add_all])

    assert ((pool.items != PAD).sum(axis=1) == ITEMS).all()
    np.testing.assert_allclose(pool.log_prob, shop.engine().log_probs(requests, pool.items), atol=tolerance)
