import ctypes
import json
import os
import platform

import numpy as np
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file, save_file

from cape_spark.backbone.checkpoint import check_checkpoint, load_tokenizer, token_ids
from cape_spark.backbone.lanes import KEPT_MEMORY
from cape_spark.errors import InputError
from tests.backbone.shop import HISTORIES, Shop, pools
from tests.brute_force import make_requests


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path, "qwen2")


def take_weights(shop):
    weights = {name: weight.clone() for name, weight in load_file(shop.folder / "model.safetensors").items()}
    (shop.folder / "model.safetensors").unlink()
    return weights


def write_shards(folder, weights, name, save):
    files = {weight: f"{number % 3}-{name}" for number, weight in enumerate(weights)}
    for file in set(files.values()):
        save({weight: weights[weight] for weight in weights if files[weight] == file}, folder / file)
    (folder / f"{name}.index.json").write_text(json.dumps({"weight_map": files}))


def log_probs(shop):
    return pools(shop.engine(), make_requests(HISTORIES, exclude_seen=False))[0].log_prob


@pytest.mark.parametrize(("name", "save"), [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)])
def test_sharded_weights_give_the_same_scores(shop, name, save):
    whole = log_probs(shop)
    write_shards(shop.folder, take_weights(shop), name, save)
    np.testing.assert_array_equal(log_probs(shop), whole)

    (shop.folder / f"1-{name}").unlink()
    with pytest.raises(InputError, match=f"lacks 1-{name}"):
        check_checkpoint(shop.settings, shop.folder)


def test_a_stored_head_is_used_even_if_the_config_calls_it_tied(shop):
    untied, path = log_probs(shop), shop.folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "tie_word_embeddings": True}))
    np.testing.assert_array_equal(log_probs(shop), untied)


def test_a_missing_tensor_is_named(shop):
    weights = take_weights(shop)
    del weights["lm_head.weight"]
    save_file(weights, shop.folder / "model.safetensors")
    with pytest.raises(InputError, match=r"lack lm_head\.weight"):
        shop.engine()


def test_a_model_that_was_not_resized_for_the_codes_is_refused(tmp_path):
    with pytest.raises(InputError, match="has 260 tokens, too few for <a_0>"):
        Shop(tmp_path, config={"vocab_size": 260}).engine()


def test_code_in_a_checkpoint_is_not_run(shop):
    marker = shop.folder / "ran"

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save({**take_weights(shop), "extra": Payload()}, shop.folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than tensors"):
        shop.engine()
    assert not marker.exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mamba"}, "model_type 'mamba'"),
        ({"quantization_config": {"bits": 4}}, "quantized"),
        ({"hidden_act": "mish"}, "activation 'mish'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type 'dynamic'"),
        ({"use_sliding_window": True, "max_window_layers": 1}, "sliding-window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "without full attention"),
    ],
)
def test_an_unsupported_model_is_refused(tmp_path, config, cause):
    shop = Shop(tmp_path, "qwen2", config=config)
    with pytest.raises(InputError, match=f"{cause}.*backbone.plugin"):
        check_checkpoint(shop.settings, tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("content", [None, "[1, 2"])
def test_a_missing_or_damaged_file_gets_a_clear_error(shop, name, content):
    (shop.folder / name).unlink()
    if content:
        (shop.folder / name).write_text(content)
    with pytest.raises(InputError, match=r"backbone\.path"):
        shop.engine()


def test_a_plugin_that_cannot_be_imported_is_named(shop):
    with pytest.raises(InputError, match=r"backbone\.plugin names tests\.backbone\.plugin:Absent"):
        shop.engine(plugin="tests.backbone.plugin:Absent")


def test_a_gpu_that_is_not_there_is_refused(shop):
    with pytest.raises(InputError, match="cuda:99"):
        shop.engine("cuda:99")


def test_token_ids_come_from_the_tokenizer(shop):
    tokenizer = load_tokenizer(shop.folder)
    tokens = pa.chunked_array([pa.array([["<c_1>"], ["<a_1>", "<b_0>"], None])[1:], pa.array([["<a_0>"], []])])

    ids = token_ids(tokenizer, tokens)

    assert ids.lengths.tolist() == [2, 0, 1, 0]
    assert list(map(tokenizer.id_to_token, ids.values)) == ["<a_1>", "<b_0>", "<a_0>"]


def test_the_first_token_that_the_tokenizer_lacks_is_named(shop):
    with pytest.raises(InputError, match="lacks the token '<z_7>'"):
        token_ids(load_tokenizer(shop.folder), pa.array([["<a_0>", "<z_7>"], ["<y_1>"]]))


def test_the_weights_of_a_compiled_model_load(shop):
    plain = log_probs(shop)
    weights = {f"_orig_mod.{name}": weight for name, weight in take_weights(shop).items()}
    save_file(weights, shop.folder / "model.safetensors")
    np.testing.assert_array_equal(log_probs(shop), plain)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="malloc is only changed under glibc")
def test_malloc_keeps_large_blocks_only_while_a_search_runs(shop):
    def is_mapped():
        """glibc marks in a block's header whether it came from `mmap`, and so goes back to the kernel when freed."""
        array = np.empty(2**31, np.uint8)
        return bool(ctypes.c_size_t.from_address(array.ctypes.data - 8).value & 2)

    engine = shop.engine()
    assert [is_mapped() for _ in engine.search(make_requests(HISTORIES, exclude_seen=False))] == [False]
    KEPT_MEMORY.release.join()
    assert is_mapped()
