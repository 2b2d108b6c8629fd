"""Beam search over the trie, for any model."""

from typing import NamedTuple

import torch
from torch import Tensor

from cape_spark.arrays import PAD
from cape_spark.backbone.models.layers import sort_keys, split_keys
from cape_spark.backbone.scorer import Scorer
from cape_spark.catalog.trie import ENDED


class Beams(NamedTuple):
    """[prompts, places]. An unused place holds `PAD` and -inf."""

    nodes: Tensor
    scores: Tensor


def search(scorer: Scorer, width: int, groups: int = 1, penalty: float = 0.0) -> list[Tensor]:
    """The nodes in each prompt's beam after each level, as [prompts, places] with `PAD`. The last are leaves.

    With several groups this is diverse beam search (Vijayakumar et al.). The groups share the width and choose in turn,
    and a code costs `penalty` for each time that an earlier group chose it at this level. Groups may repeat a node.
    """
    branches = scorer.branches
    widths = [len(range(group, width, groups)) for group in range(min(groups, width))]
    root = torch.zeros(scorer.prompt_count, 1, device=branches.device)
    beams, levels = [Beams(root.long(), root)] * len(widths), []
    for level, most in enumerate(branches.most_children):
        candidates = _continuations(scorer, level, Beams(*(torch.cat(parts, 1) for parts in zip(*beams, strict=True))))
        parents = [group.nodes.clamp(min=0) for group in beams]
        sizes = [nodes.shape[1] * most for nodes in parents]
        costs = root.new_zeros(len(root), len(branches.codebooks[level]) + 1)
        beams = []
        for places, nodes, keys in zip(widths, parents, candidates.split(sizes, dim=1), strict=True):
            merits = keys
            if beams:
                scores, first_items = split_keys(keys)
                codes = branches.code[branches.children(level, nodes)[0].flatten(1)].long()
                merits = sort_keys(scores - costs.gather(1, codes - ENDED), first_items)
            # `topk` breaks ties as the batch's shape falls, so the keys hold the index.
            best = merits.topk(min(places, merits.shape[1]), largest=False, sorted=False).indices
            scores = split_keys(keys.gather(1, best))[0]
            children = branches.first_child[nodes.gather(1, best // most)] + best % most
            beams.append(Beams(children.masked_fill_(~scores.isfinite(), PAD), scores))
            if len(beams) < len(widths):
                codes = branches.code[children].long()
                costs.scatter_add_(1, codes - ENDED, ((children != PAD) & (codes != ENDED)) * float(penalty))
        levels.append(torch.cat([group.nodes for group in beams], dim=1))
    return levels


def _continuations(scorer: Scorer, level: int, beams: Beams) -> Tensor:
    """The `sort_keys` of every child of every node in the beam. An ID that has ended keeps its score."""
    branches = scorer.branches
    nodes, rows = beams.nodes.clamp(min=0), torch.full_like(beams.nodes, PAD)
    owners, places = (branches.asks_model(nodes) & (beams.nodes != PAD)).nonzero(as_tuple=True)
    if len(owners):
        visits, rows[owners, places] = scorer.visit(level, owners, nodes[owners, places])
        log_probs = visits.log_probs
    else:
        log_probs = beams.scores.new_zeros(1, len(branches.codebooks[level]) + 1)
    parents = nodes.flatten(), beams.scores.flatten(), rows.flatten()
    keys = branches.layers.child_keys(branches.nodes, branches.most_children[level], *parents, log_probs)
    return keys.view(len(nodes), -1)
