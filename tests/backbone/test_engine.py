import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from cape_spark.arrays import PAD
from cape_spark.backbone.engine import Engine
from cape_spark.catalog.trie import Trie
from cape_spark.errors import InputError
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Origin
from cape_spark.ranking.rankers.cape import Cape
from tests.backbone.reference import Reference
from tests.backbone.shop import HISTORIES, ITEMS, Shop, pools, scores_of
from tests.brute_force import build_tables, make_requests
from tests.tiny_backbone import random_semantic_ids, spell

REQUESTS = make_requests(HISTORIES, exclude_seen=True)


@pytest.fixture(params=["t5", "qwen2"])
def shop(request, tmp_path):
    return Shop(tmp_path, request.param, config={"d_kv": 32, "head_dim": 32})


def crowd(count):
    generator = np.random.default_rng(0)
    return make_requests([generator.integers(ITEMS, size=1 + row % 10) for row in range(count)], exclude_seen=True)


def assert_same_pools(pool, other):
    for row in range(len(pool.items)):
        assert list(scores_of(pool, row)) == list(scores_of(other, row))
        assert scores_of(pool, row) == pytest.approx(scores_of(other, row), abs=1e-4)


def change_weights(shop, change):
    path = shop.folder / "model.safetensors"
    save_file({name: change(name, weight.clone()) for name, weight in load_file(path).items()}, path)


class Watched:
    """A model that counts what it is asked to run, and has memory for only so many prompts."""

    def __init__(self, model, most_prompts):
        self.model, self.most_prompts, self.prompts, self.rows = model, most_prompts, 0, 0
        self.head, self.bytes_per_token = model.head, model.bytes_per_token

    def encode(self, prompts, opening, slots):
        self.context = self.model.encode(prompts, opening, slots)
        self.start_tokens = self.context.start_tokens
        self.prompts += prompts.row_count
        return self

    def extend(self, step):
        if len(self.start_tokens) > self.most_prompts:
            raise torch.OutOfMemoryError
        self.rows += len(step.tokens)
        return self.context.extend(step)


def watch(engine, most_prompts=1000):
    model = Watched(engine.backbone.model, most_prompts)
    return Engine(replace(engine.backbone, model=model), engine.trie, engine.recommend), model


def test_a_generation_config_changes_what_transformers_generates_and_not_the_beam(tmp_path):
    shop, requests = Shop(tmp_path, suffix=""), make_requests(HISTORIES, exclude_seen=False)
    codes, _ = Reference(shop.settings, shop.trie).generate(HISTORIES, 6)
    (tmp_path / "generation_config.json").write_text(json.dumps({"suppress_tokens": [int(codes[0, 0, 0])]}))
    assert (Reference(shop.settings, shop.trie).generate(HISTORIES, 6)[0] != codes).any()

    [pool] = pools(shop.engine(), requests)

    assert [[shop.trie.tokens.row(item).tolist() for item in row] for row in pool.items] == codes.tolist()


@pytest.mark.parametrize("count", [48, 3, 1])
def test_a_beam_wider_than_the_catalog_holds_each_real_item_once(tmp_path, count):
    shop = Shop(tmp_path, tokens=[spell([item, item % 2]) for item in range(count)])

    [pool] = pools(shop.engine(width=50, top_k=10), make_requests([[0]], exclude_seen=False))

    assert sorted(scores_of(pool, 0)) == list(range(count))


def test_items_on_one_semantic_id_each_get_a_place_and_the_same_score(tmp_path):
    shop = Shop(tmp_path, tokens=[spell([0, 0]), spell([1, 0]), spell([0, 0]), spell([1, 0])])

    [pool] = pools(shop.engine(width=1), make_requests([[0]], exclude_seen=False))

    assert pool.items.tolist() in ([[0, 2]], [[1, 3]])
    assert pool.log_prob[0, 0] == pool.log_prob[0, 1]


def test_the_beam_doubles_only_for_the_user_who_has_seen_most_of_it(shop):
    engine, history = shop.engine(width=6, top_k=4), [0] * 10
    plain = make_requests([history], exclude_seen=False)
    [narrow], [wide] = pools(engine, plain), pools(engine, plain, width=12)
    seen = {0, *narrow.items[0, :4].tolist()}

    [pool] = pools(engine, make_requests([[*seen, *history], history], exclude_seen=True))

    assert list(scores_of(pool, 0)) == [item for item in wide.items[0] if item not in seen]
    assert list(scores_of(pool, 1)) == [item for item in narrow.items[0] if item != 0]


def test_a_pool_is_short_only_when_the_catalog_is(shop):
    requests = make_requests([range(ITEMS - 2), range(ITEMS)], exclude_seen=True)

    for engine in (shop.engine(width=2, top_k=5), shop.engine(width=2, top_k=5, batch_size=1)):
        [pool] = pools(engine, requests, [shop.add_all])
        assert sorted(scores_of(pool, 0, Origin.BEAM)) == [ITEMS - 2, ITEMS - 1]
        assert scores_of(pool, 1) == {}


def test_pools_depend_on_neither_the_batch_nor_its_size(shop):
    requests = crowd(64)
    alone, together = (pools(shop.engine(top_k=5, batch_size=size), requests, [shop.add_all]) for size in (1, 64))
    assert_same_pools(*alone, *together)


def test_a_batch_too_large_for_the_device_is_split(shop):
    engine, requests = shop.engine(), crowd(20)
    assert_same_pools(*pools(watch(engine, most_prompts=3)[0], requests), *pools(engine, requests))
    with pytest.raises(MemoryError, match="too little memory for one user"):
        pools(watch(engine, most_prompts=0)[0], requests)


def test_no_prefix_and_no_history_runs_twice(shop):
    engine, model = watch(shop.engine())
    ids = [tuple(shop.trie.tokens.row(item)) for item in range(ITEMS)]
    prefixes = {codes[:length] for codes in ids for length in range(4)}

    pools(engine, make_requests([[1, 2]] * 5, exclude_seen=False), [shop.add_all, shop.add_all])

    assert model.prompts == 1
    assert model.rows == len(prefixes) + ITEMS * (len(engine.template.suffix) - 1)


def test_each_expander_gets_its_own_pool(shop):
    engine = shop.engine()
    expanders = [lambda *batch: shop.add_all(*batch)[:, :15], lambda *batch: shop.add_all(*batch)[:, 10:]]

    for pool, expander in zip(pools(engine, REQUESTS, expanders), expanders, strict=True):
        assert_same_pools(pool, *pools(engine, REQUESTS, [expander]))
        assert scores_of(pool, 0, Origin.COOCCURRENCE)


def test_the_memory_grows_for_an_expander_that_adds_more_than_was_planned(shop):
    engine = shop.engine()
    cramped = Engine(engine.backbone, shop.trie, engine.recommend.model_copy(update={"expansion": 0}))
    assert_same_pools(*pools(cramped, REQUESTS, [shop.add_all]), *pools(engine, REQUESTS, [shop.add_all]))


def test_a_history_without_semantic_ids_gets_the_most_popular_unseen_items(tmp_path):
    tokens = [[], *random_semantic_ids(range(ITEMS - 1)).values()]
    shop = Shop(tmp_path, tokens=tokens, eligible=np.arange(ITEMS) != 2)
    requests = make_requests([[3] + [0] * 10, [], [5, 0], [5]], exclude_seen=True)

    [pool] = pools(shop.engine(top_k=3), requests, [shop.add_all])

    assert scores_of(pool, 0, Origin.POPULAR) == scores_of(pool, 0) == {1: 0, 4: 0, 5: 0}
    assert list(scores_of(pool, 1)) == [1, 3, 4]
    assert scores_of(pool, 2) == scores_of(pool, 3) != {}


def test_no_requests_give_empty_pools(shop):
    found = pools(shop.engine(), make_requests([], exclude_seen=True), [shop.add_all] * 2)
    assert [len(pool.items) for pool in found] == [0, 0]


def test_beams_tell_at_which_level_a_target_left_the_beam(shop):
    reference, targets = Reference(shop.settings, shop.trie), np.arange(PAD, ITEMS, dtype=np.int32)
    levels = reference.beams(reference.log_probs([7])[0], 3)
    kept = [[codes[: level + 1] in beam for level, beam in enumerate(levels)] for codes in reference.ids]

    beams = next(shop.engine(width=3).search(make_requests([[7]], exclude_seen=False)))
    lost_at = beams.lost_at(np.zeros_like(targets), targets)

    assert lost_at.tolist() == [1, *(0 if all(steps) else steps.index(False) + 1 for steps in kept)]
    assert set(lost_at) == {0, 1, 2, 3}


def test_log_probs_is_minus_infinity_for_what_cannot_be_scored(tmp_path):
    engine = Shop(tmp_path, eligible=np.arange(ITEMS) != 2).engine()
    log_probs = engine.log_probs(make_requests([[1], []], exclude_seen=False), np.array([[1, 2, PAD]] * 2, np.int32))
    assert np.isfinite(log_probs).tolist() == [[True, False, False], [False] * 3]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_equal_scores_go_to_the_lower_index_and_rank_without_dividing_by_zero(shop, batch_size):
    change_weights(shop, lambda name, weight: weight * 0)
    engine, requests = shop.engine(top_k=4, batch_size=batch_size), make_requests(HISTORIES, exclude_seen=False)
    inputs = Inputs(build_tables([[item] for item in range(ITEMS)])[1], shop.trie.recommendable, engine.recommend)

    [pool] = pools(engine, requests)
    lists = Cape(engine.recommend).rank(inputs, requests, pool)

    assert list(scores_of(pool, 0)) == list(range(6))
    assert lists.items.tolist() == [[0, 1, 2, 3]] * 3
    assert (lists.score == 0).all()


def test_activations_that_overflow_fp16_get_a_clear_error_and_the_advice_works(shop):
    change_weights(shop, lambda name, weight: weight * 40_000 if ".wi." in name or "up_proj" in name else weight)

    with pytest.raises(FloatingPointError, match=r'overflow: set backbone\.dtype to "bfloat16"'):
        pools(shop.engine(dtype="float16", top_k=5), REQUESTS)
    [pool] = pools(shop.engine(dtype="bfloat16"), REQUESTS)
    assert np.isfinite(pool.log_prob[:, 0]).all()


@pytest.mark.parametrize("softmax", ["vocabulary", "legal"])
def test_broken_weights_never_give_a_list(shop, softmax):
    change_weights(shop, lambda name, weight: weight * torch.nan if ".1." in name else weight)
    with pytest.raises(InputError, match="not finite"):
        pools(shop.engine(top_k=5, softmax=softmax), REQUESTS)


def test_a_cpu_reads_a_mapped_trie_in_place(shop, tmp_path):
    for name, array in shop.trie._asdict().items():
        np.save(tmp_path / f"{name}.npy", array)
    mapped = Trie(**{name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in Trie._fields})
    engine = shop.engine()
    on_map = Engine(engine.backbone, mapped, engine.recommend)

    assert_same_pools(*pools(on_map, REQUESTS), *pools(engine, REQUESTS))
    assert on_map.branches.parent.data_ptr() == mapped.parent.ctypes.data


@pytest.mark.parametrize("softmax", ["vocabulary", "codebook", "legal"])
def test_codebooks_of_8192(tmp_path, softmax):
    shop = Shop(tmp_path, tokens=[spell([item, item * 5 % 8192]) for item in range(8192)], softmax=softmax)
    engine, request = shop.engine(), make_requests([[8191, 0]], exclude_seen=False)

    [pool] = pools(engine, request)

    assert len(scores_of(pool, 0)) == 6
    np.testing.assert_allclose(engine.log_probs(request, pool.items), pool.log_prob, atol=1e-4)
