import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models
from transformers import LlamaTokenizer, Qwen2Tokenizer, T5Tokenizer

from cape_spark.arrays import PAD
from cape_spark.backbone.checkpoint import load_tokenizer, token_ids
from cape_spark.backbone.prompts import Template
from cape_spark.catalog.trie import build_trie
from cape_spark.errors import InputError
from cape_spark.settings.model import BackboneSettings
from tests.brute_force import make_requests
from tests.tiny_backbone import make_tokenizer, spell

TOKENS = [spell([0, 1]), spell([1, 0, 2]), [], spell([2, 2])]
CODES = sorted({token for tokens in TOKENS for token in tokens})
TEXT = st.lists(st.sampled_from(["a", "é", "雪", " ", "\n", ",", "{x}", "<a_0>", "</s>"]), max_size=5).map("".join)


def fit(tokenizer, tokens=TOKENS, **text):
    trie = build_trie(token_ids(tokenizer, pa.array(tokens)), np.ones(len(tokens), bool))
    return Template.fit(BackboneSettings(path="model", semantic_ids="index.json", **text), tokenizer, trie)


def assert_exact(tokenizer, encode, before, separator, after):
    template = fit(tokenizer, prompt=f"{before}{{history}}{after}", separator=separator)
    histories = [[0], [3, 2, 1, 1], [1, 2], [0, 1, 3] * 3 + [0]]

    prompts = template.prompts(template.usable(make_requests(histories, exclude_seen=False).history))

    for row, history in enumerate(histories):
        items = separator.join("".join(TOKENS[item]) for item in history if TOKENS[item])
        assert prompts.row(row).tolist() == encode(before + items + after)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["t5", "qwen2", "llama"]), TEXT, TEXT, TEXT)
def test_prompts_get_exactly_the_tokenizers_ids(family, before, separator, after):
    tokenizer = make_tokenizer(family, CODES)
    assert_exact(tokenizer, lambda text: tokenizer.encode(text).ids, before, separator, after)


@pytest.mark.parametrize("strips", [False, True])
@pytest.mark.parametrize("kind", [T5Tokenizer, LlamaTokenizer, Qwen2Tokenizer])
def test_a_tokenizer_with_a_class_of_its_own(tmp_path, kind, strips):
    pieces = ["<unk>", "</s>", "<s>", "▁", "Ġ", "a", ",", "▁a"]
    if kind is T5Tokenizer:
        theirs = kind([(piece, -1.0) for piece in pieces], extra_ids=0)
    else:
        theirs = kind({piece: number for number, piece in enumerate(pieces)}, [("▁", "a")], add_bos_token=True)
    theirs.add_tokens([AddedToken(code, lstrip=strips, rstrip=strips) for code in CODES])
    theirs.save_pretrained(tmp_path)

    assert_exact(load_tokenizer(tmp_path), lambda text: theirs(text).input_ids, "a a ", ", ", " a")


def test_items_without_an_id_leave_the_history():
    template = fit(make_tokenizer("t5", CODES))
    assert template.usable(np.array([[PAD, 0, 2, 3], [PAD, PAD, 2, 2]])).tolist() == [[PAD, PAD, 0, 3], [PAD] * 4]


@pytest.mark.parametrize(("softmax", "length"), [("vocabulary", 2), ("codebook", 0), ("legal", 0)])
def test_the_suffix_gets_no_special_tokens_and_counts_only_over_the_vocabulary(softmax, length):
    assert len(fit(make_tokenizer("llama", CODES), suffix="\n</s>", softmax=softmax).suffix) == length


@pytest.mark.parametrize("prompt", ["no place", "{history}{history}"])
def test_a_prompt_needs_one_place_for_the_history(prompt):
    with pytest.raises(InputError, match="exactly once"):
        fit(make_tokenizer("t5", CODES), prompt=prompt)


@pytest.mark.parametrize("text", [{}, {"suffix": "</s>", "softmax": "legal"}])
def test_an_id_that_is_a_prefix_of_another_needs_a_scored_suffix(text):
    with pytest.raises(InputError, match=r"<a_1><b_0> in backbone\.semantic_ids is a prefix"):
        fit(make_tokenizer("t5", CODES), [*TOKENS, spell([1, 0])], **text)


def test_a_tokenizer_that_does_not_keep_codes_whole_is_refused():
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(["?", *CODES])}, "?"))
    with pytest.raises(InputError, match="added tokens"):
        fit(words)
