"""Prompts as token ids, assembled from pieces that the tokenizer made once."""

from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from cape_spark.arrays import PAD, Ragged, offsets_of, positions_of
from cape_spark.catalog.trie import Trie
from cape_spark.errors import InputError
from cape_spark.settings.model import BackboneSettings

HISTORY = "{history}"
PROBE_ITEMS = 16


@dataclass(frozen=True)
class Template:
    """A prompt is `opening`, the items' tokens with `separator` between them, and `closing`."""

    opening: np.ndarray
    separator: np.ndarray
    closing: np.ndarray
    suffix: list[int]
    """The tokens that count towards ℓ after an item's codes."""
    item_tokens: Ragged

    @staticmethod
    def fit(settings: BackboneSettings, tokenizer: Tokenizer, trie: Trie) -> "Template":
        """Cut the pieces out of a tokenised prompt, and check on others that they give the tokenizer's ids."""
        if settings.prompt.count(HISTORY) != 1:
            raise InputError(f"backbone.prompt must hold {HISTORY} exactly once.")
        scores_suffix = settings.softmax == "vocabulary"
        suffix = tokenizer.encode(settings.suffix, add_special_tokens=False).ids if scores_suffix else []

        def spell(item: int) -> str:
            return "".join(str(tokenizer.id_to_token(token)) for token in trie.tokens.row(item).tolist())

        if len(trie.nested_item) and not suffix:
            raise InputError(
                f"The ID {spell(trie.nested_item[0])} in backbone.semantic_ids is a prefix of another. "
                'Only a backbone.suffix under backbone.softmax = "vocabulary" can tell them apart.'
            )

        items = trie.leaf_items[np.linspace(0, len(trie.leaf_items) - 1, PROBE_ITEMS, dtype=np.int64)]
        before, after = settings.prompt.split(HISTORY)
        text, length = spell(items[0]), len(trie.tokens.row(items[0]))
        encoding = tokenizer.encode(before + text + settings.separator + text + after)
        first = encoding.char_to_token(len(before)) or 0
        second = encoding.char_to_token(len(before + text + settings.separator)) or 0
        ids = np.array(encoding.ids, np.int32)
        template = Template(ids[:first], ids[first + length : second], ids[second + length :], suffix, trie.tokens)

        for history in (items[:1], items[-1:], items):
            expected = tokenizer.encode(before + settings.separator.join(map(spell, history)) + after).ids
            if template.prompts(history[None]).values.tolist() != expected:
                raise InputError(
                    f"The tokenizer at backbone.path does not keep codes such as {text} whole within "
                    "backbone.prompt. Each must be one of its added tokens."
                )
        return template

    def usable(self, histories: np.ndarray) -> np.ndarray:
        """The histories without the items that have no semantic ID, with `PAD` on the left."""
        offsets = self.item_tokens.offsets
        keep = (histories != PAD) & (offsets[histories + 1] > offsets[histories])
        return np.take_along_axis(np.where(keep, histories, PAD), np.argsort(keep, axis=1, kind="stable"), axis=1)

    def prompts(self, histories: np.ndarray) -> Ragged:
        """The token ids for usable histories, none of them empty."""
        present = histories != PAD
        items = self.item_tokens.take(histories[present])
        source = np.concatenate([self.opening, self.separator, self.closing, items.values])
        separator_at, closing_at, items_at = np.cumsum([len(self.opening), len(self.separator), len(self.closing)])

        # Each place of a history gives two runs of `source`: the item, and what follows it.
        starts = np.zeros((len(histories), 1 + 2 * histories.shape[1]), np.int64)
        lengths = np.zeros_like(starts)
        lengths[:, 0] = len(self.opening)
        starts[:, 1::2][present], lengths[:, 1::2][present] = items_at + items.offsets[:-1], items.lengths
        starts[:, 2::2], lengths[:, 2::2] = separator_at, present * len(self.separator)
        starts[:, -1], lengths[:, -1] = closing_at, len(self.closing)
        return Ragged(offsets_of(lengths.sum(axis=1)), source[positions_of(starts.ravel(), lengths.ravel())])
