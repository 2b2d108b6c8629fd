"""A TIGER: a plain T5 that reads a history's semantic IDs and writes the next item's."""

import json
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration
from transformers.utils.logging import disable_progress_bar

from cape_spark.arrays import offsets_of

PAD_TOKEN, END_TOKEN, UNKNOWN_TOKEN = SPECIAL_TOKENS = ("<pad>", "</s>", "<unk>")
HEADS = 4


class Size(NamedTuple):
    width: int
    layers: int
    """In the encoder, and as many in the decoder."""
    batch: int


class Tiger(torch.nn.Module):
    item_tokens: torch.Tensor
    """[items, levels]: each item's token ids."""

    def __init__(self, codes: np.ndarray, size: Size) -> None:
        super().__init__()
        codebooks = codes.max(axis=0) + 1
        self.vocabulary = [*SPECIAL_TOKENS] + [
            f"<{ascii_lowercase[level]}_{code}>" for level, count in enumerate(codebooks) for code in range(count)
        ]
        self.register_buffer("item_tokens", torch.tensor(codes + len(SPECIAL_TOKENS) + offsets_of(codebooks)[:-1]))
        self.t5 = _new_t5(len(self.vocabulary), size)

    def forward(self, examples: np.ndarray) -> torch.Tensor:
        """The summed −ℓ of the targets. `examples` is [examples, history + 1] items, with the target last."""
        tokens = self.item_tokens[torch.as_tensor(examples, device=self.item_tokens.device)]
        prompts = torch.nn.functional.pad(tokens[:, :-1].flatten(1), (0, 1), value=SPECIAL_TOKENS.index(END_TOKEN))
        labels = tokens[:, -1].contiguous()
        return self.t5(input_ids=prompts, labels=labels, use_cache=False).loss * labels.numel()

    def save(self, folder: Path, index: Path, item_ids: Sequence[object]) -> None:
        """Write the Hugging Face folder, and the index: a JSON object from item id to code tokens."""
        disable_progress_bar()
        self.t5.save_pretrained(folder)
        _new_tokenizer(self.vocabulary).save_pretrained(folder)
        tokens = np.array(self.vocabulary, object)[self.item_tokens.cpu().numpy()].tolist()
        index.write_text(json.dumps(dict(zip(map(str, item_ids), tokens, strict=True))))


def _new_t5(vocabulary_size: int, size: Size) -> T5ForConditionalGeneration:
    config = T5Config(
        vocab_size=vocabulary_size,
        d_model=size.width,
        d_ff=2 * size.width,
        d_kv=size.width // HEADS,
        num_heads=HEADS,
        num_layers=size.layers,
        dropout_rate=0.0,
        pad_token_id=SPECIAL_TOKENS.index(PAD_TOKEN),
        eos_token_id=SPECIAL_TOKENS.index(END_TOKEN),
    )
    config.decoder_start_token_id = config.pad_token_id
    t5 = T5ForConditionalGeneration(config)
    # Start as a model that repeats its history's codes, which is most of what it would have to learn first.
    for name, weight in t5.named_parameters():
        if name.endswith(("EncDecAttention.v.weight", "EncDecAttention.o.weight")):
            torch.nn.init.eye_(weight)
        elif name.endswith(("SelfAttention.o.weight", "wo.weight")):
            weight.detach().mul_(0.1)
    return t5


def _new_tokenizer(vocabulary: list[str]) -> PreTrainedTokenizerFast:
    numbers = {token: number for number, token in enumerate(SPECIAL_TOKENS)}
    words = Tokenizer(models.WordLevel(numbers, unk_token=UNKNOWN_TOKEN))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(
        single=f"$A {END_TOKEN}", special_tokens=[(END_TOKEN, numbers[END_TOKEN])]
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token=PAD_TOKEN, eos_token=END_TOKEN, unk_token=UNKNOWN_TOKEN
    )
    tokenizer.add_tokens(vocabulary[len(SPECIAL_TOKENS) :])
    return tokenizer
