"""Log-probabilities of semantic IDs for a batch of prompts. No prefix of a prompt runs through the model twice."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cape_spark.arrays import PAD
from cape_spark.backbone.branches import Branches
from cape_spark.backbone.model import Context, Step
from cape_spark.backbone.models.attention import ranks_within
from cape_spark.catalog.trie import ENDED
from cape_spark.errors import InputError

NODE_BITS = 32


class Visits(NamedTuple):
    """The nodes of one level that the model has run."""

    keys: Tensor  # [rows]: owner and node in one number
    paths: Tensor  # [rows, level + 1], as in `Step`
    log_probs: Tensor  # [rows, codes + 1]


class Scorer:
    def __init__(self, branches: Branches, context: Context) -> None:
        self.branches, self.context = branches, context
        self.prompt_count = len(context.start_tokens)
        self._slots_used = torch.zeros_like(context.start_tokens)
        self._visits: list[Visits] = []
        self._overflowed = torch.zeros((), dtype=torch.bool, device=branches.device)

    def visit(self, level: int, owners: Tensor, nodes: Tensor) -> tuple[Visits, Tensor]:
        """Run the nodes that are new, whose parents must not be. Gives the level's visits, and each node's row."""
        wanted = owners << NODE_BITS | nodes
        if level == len(self._visits):
            keys, rows = wanted.unique(return_inverse=True)
            self._visits.append(self._run(level, keys))
            return self._visits[level], rows
        known = self._visits[level]
        new = wanted[~torch.isin(wanted, known.keys)].unique()
        if len(new):
            self._visits[level] = Visits(*map(torch.cat, zip(known, self._run(level, new), strict=True)))
        return self._visits[level], self._rows_of(level, wanted)

    def score(self, owners: Tensor, items: Tensor) -> Tensor:
        """ℓ of each row of items after the prompt that `owners` gives it; -inf where an item has no leaf."""
        leaves = self.branches.leaf[items]
        rows, places = ((items != PAD) & (leaves != PAD)).nonzero(as_tuple=True)
        log_probs = torch.full(items.shape, -torch.inf, device=items.device)
        log_probs[rows, places] = self._score_leaves(owners[rows], leaves[rows, places])
        return log_probs

    def _score_leaves(self, owners: Tensor, leaves: Tensor) -> Tensor:
        """ℓ of each leaf after its owner's prompt, by teacher forcing wherever the search has not been."""
        branches = self.branches
        keys, repeats = (owners << NODE_BITS | leaves).unique(return_inverse=True)
        owners, leaves = _split(keys)
        lineage = branches.lineage(leaves)
        totals = torch.zeros(len(keys), device=branches.device)
        paths = torch.full((len(keys), branches.depth + 1), PAD, device=branches.device)
        has_suffix = len(branches.suffix) > 0
        for level, nodes in enumerate(lineage if has_suffix else lineage[:-1]):
            going = (branches.code[nodes] != ENDED if has_suffix else branches.asks_model(nodes)).nonzero()[:, 0]
            if not len(going):
                break
            visits, rows = self.visit(level, owners[going], nodes[going])
            codes = branches.code[lineage[level + 1][going]] if level < branches.depth else ENDED
            totals[going] += visits.log_probs[rows, codes]
            paths[going, : level + 1] = visits.paths[rows]

        # The suffix's last token is only predicted, so it needs no row.
        for place in range(1, len(branches.suffix) if len(keys) else 0):
            outputs, paths = self._extend(owners, branches.suffix[place - 1].expand(len(owners)), paths)
            totals += branches.over_vocabulary(outputs, branches.suffix[place : place + 1])[:, 0]
        self._overflowed |= ~totals.isfinite().all()
        self.check_finite()
        return totals[repeats]

    def check_finite(self) -> None:
        if self._overflowed:
            if self.branches.dtype == torch.float16:
                # No InputError: what overflows follows the batch and the device, so the run is kept.
                raise FloatingPointError(
                    "The backbone's scores are not finite in float16. Its activations probably overflow: "
                    'set backbone.dtype to "bfloat16" or "float32".'
                )
            raise InputError("The backbone's scores are not finite: the weights at backbone.path are broken.")

    def _run(self, level: int, keys: Tensor) -> Visits:
        branches, (owners, nodes) = self.branches, _split(keys)
        if level == 0:
            tokens, parent_paths = self.context.start_tokens[owners], keys.new_empty(len(keys), 0)
        else:
            tokens = branches.codebooks[level - 1][branches.code[nodes]]
            parents = self._rows_of(level - 1, owners << NODE_BITS | branches.parent[nodes])
            parent_paths = self._visits[level - 1].paths[parents]
        outputs, paths = self._extend(owners, tokens, parent_paths)
        return Visits(keys, paths, branches.next_log_probs(level, nodes, outputs))

    def _extend(self, owners: Tensor, tokens: Tensor, parent_paths: Tensor) -> tuple[Tensor, Tensor]:
        paths = functional.pad(parent_paths, (1, 0))
        paths[:, 0] = self._slots_used[owners] + ranks_within(owners)
        self._slots_used.index_add_(0, owners, torch.ones_like(owners))
        outputs = self.context.extend(Step(owners, tokens, paths))
        self._overflowed |= ~outputs.sum(dtype=torch.float32).isfinite()
        return outputs, paths

    def _rows_of(self, level: int, keys: Tensor) -> Tensor:
        known, order = self._visits[level].keys.sort()
        return order[torch.searchsorted(known, keys)]


def _split(keys: Tensor) -> tuple[Tensor, Tensor]:
    return keys >> NODE_BITS, keys & (2**NODE_BITS - 1)
