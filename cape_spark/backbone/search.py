"""Beam search over the trie, for any model."""

from typing import NamedTuple

import torch
from torch import Tensor

from cape_spark.arrays import PAD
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
    for level in range(branches.depth):
        candidates = _continuations(scorer, level, Beams(*(torch.cat(parts, 1) for parts in zip(*beams, strict=True))))
        sizes = [group.nodes.shape[1] * branches.most_children[level] for group in beams]
        costs = root.new_zeros(len(root), len(branches.codebooks[level]) + 1)
        beams = []
        for places, nodes, scores in zip(widths, *(part.split(sizes, dim=1) for part in candidates), strict=True):
            merits = scores - costs.gather(1, branches.code[nodes].long() - ENDED) if beams else scores
            best = _best(merits, branches.first_item[nodes], places)
            scores = scores.gather(1, best)
            nodes = nodes.gather(1, best).long().masked_fill_(scores == -torch.inf, PAD)
            beams.append(Beams(nodes, scores))
            if len(beams) < len(widths):
                codes = branches.code[nodes].long()
                costs.scatter_add_(1, codes - ENDED, ((nodes != PAD) & (codes != ENDED)) * float(penalty))
        levels.append(torch.cat([group.nodes for group in beams], dim=1))
    return levels


def _continuations(scorer: Scorer, level: int, beams: Beams) -> Beams:
    """Every child of every node in the beam. An ID that has ended keeps its score."""
    branches = scorer.branches
    nodes = beams.nodes.clamp(min=0)
    children, real = branches.children(level, nodes)
    scores = beams.scores[..., None].where(real, -torch.inf)
    owners, places = (branches.asks_model(nodes) & (beams.nodes != PAD)).nonzero(as_tuple=True)
    if len(owners):
        visits, rows = scorer.visit(level, owners, nodes[owners, places])
        codes = branches.code[children[owners, places]]
        scores[owners, places] += visits.log_probs[rows[:, None], codes].masked_fill_(codes == ENDED, 0)
    return Beams(children.flatten(1), scores.flatten(1))


def _best(scores: Tensor, first_items: Tensor, count: int) -> Tensor:
    """The places of the highest scores. `topk` breaks ties as the batch's shape falls, so the key holds the index."""
    # No score is positive, so the bits of its magnitude order as the magnitude does.
    keys = scores.abs().view(torch.int32).long() << 32 | first_items
    return keys.topk(min(count, keys.shape[1]), largest=False, sorted=False).indices
