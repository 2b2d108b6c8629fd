"""The trie on the model's device, and how the model's outputs become log-probabilities of its branches."""

import warnings
from copy import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cape_spark.backbone.load import Backbone
from cape_spark.backbone.models.layers import Nodes
from cape_spark.backbone.models.weights import Logits
from cape_spark.backbone.prompts import Template
from cape_spark.catalog.trie import ENDED, Trie
from cape_spark.errors import InputError

LOGITS_AT_ONCE = {"cpu": 2**21, "cuda": 2**28}


class Branches:
    def __init__(self, backbone: Backbone, trie: Trie, template: Template) -> None:
        self.device, self.layers, self.softmax = backbone.device, backbone.layers, backbone.settings.softmax
        self._follow(trie)
        self.suffix = self._tensor(np.array(template.suffix, np.int64))
        self.codebooks = [self._tensor(trie.codebooks.row(level)).long() for level in range(trie.depth)]

        head = backbone.model.head
        used = (trie.codebook_values, template.opening, template.separator, template.closing, template.suffix)
        if (largest := int(np.concatenate(used).max())) >= len(head):
            raise InputError(
                f"The model at backbone.path has {len(head)} tokens, too few for "
                f"{backbone.tokenizer.id_to_token(largest)}, which its tokenizer numbers {largest}."
            )
        if not head.isfinite().all():
            raise InputError("The output layer at backbone.path holds weights that are not finite in backbone.dtype.")
        self.vocabulary_size, self.dtype = len(head), head.dtype
        if self.softmax == "vocabulary":
            self._vocabulary_logits = Logits(head)
        else:
            self._codebook_logits = [Logits(head[codebook]) for codebook in self.codebooks]

    def within(self, trie: Trie) -> "Branches":
        """For a trie that `Trie.within` made of this one's."""
        branches = copy(self)
        branches._follow(trie)
        return branches

    def _follow(self, trie: Trie) -> None:
        self.depth, self.most_children = trie.depth, trie.most_children.tolist()
        self.code, self.parent, self.first_item, self.forks, self.first_child, self.leaf = map(
            self._tensor, (trie.code, trie.parent, trie.first_item, trie.forks, trie.first_child, trie.leaf)
        )
        self.nodes = Nodes(self.first_child, self.code, self.first_item)

    def _tensor(self, array: np.ndarray) -> Tensor:
        """The array on the device. A CPU shares it, read-only or not: nothing here writes to it."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return torch.from_numpy(array).to(self.device)

    def children(self, level: int, nodes: Tensor) -> tuple[Tensor, Tensor]:
        return self.nodes.children(nodes, self.most_children[level])

    def lineage(self, leaves: Tensor) -> list[Tensor]:
        """The nodes on the way to these leaves, from the root's level to their own."""
        nodes = [leaves]
        for _ in range(self.depth):
            nodes.append(self.parent[nodes[-1]].long())
        return nodes[::-1]

    def asks_model(self, nodes: Tensor) -> Tensor:
        """Whether the model has a say in the codes that follow these inner nodes."""
        if self.softmax == "legal":
            return self.forks[nodes]
        return self.code[self.first_child[nodes + 1] - 1] != ENDED

    def next_log_probs(self, level: int, nodes: Tensor, outputs: Tensor) -> Tensor:
        """For rows that stand at these nodes: a column for each code of the level, and last one for ending there.

        So `ENDED`, which is -1, picks the log-probability of the suffix's first token, or 0 if there is no suffix.
        """
        if self.softmax == "vocabulary":
            log_probs = self.over_vocabulary(outputs, torch.cat([*self.codebooks[level : level + 1], self.suffix[:1]]))
        else:
            logits = self._codebook_logits[level](outputs)
            if self.softmax == "legal":
                codes = self.code[self.children(level, nodes)[0]].long()
                logits = torch.full_like(logits, -torch.inf).scatter_(1, codes, logits.gather(1, codes))
            log_probs = logits.log_softmax(dim=1)
        return log_probs if len(self.suffix) else functional.pad(log_probs, (0, 1))

    def over_vocabulary(self, outputs: Tensor, tokens: Tensor) -> Tensor:
        """[rows, tokens]: these tokens' log-probabilities among all."""
        pieces = outputs.split(max(1, LOGITS_AT_ONCE[self.device.type] // self.vocabulary_size))
        return torch.cat([self.layers.log_probs(self._vocabulary_logits(piece), tokens) for piece in pieces])
