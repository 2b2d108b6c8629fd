"""Llama, Qwen2 and Qwen3: the decoder-only models of LC-Rec, MiniOneRec and OpenOneRec."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cape_spark.arrays import PAD, Ragged, offsets_of, positions_of
from cape_spark.backbone.checkpoint import Config, activation_name, read_config, rope_parameters
from cape_spark.backbone.model import Step
from cape_spark.backbone.models.attention import Memory, Sight, no_paths, plan_attention, prompt_rows
from cape_spark.backbone.models.layers import Linear, feed_forward, normalise, project_tokens
from cape_spark.backbone.models.tensors import Tensors


@dataclass(frozen=True)
class Block:
    projections: Linear
    head_gains: Tensor | None
    """[query heads + key heads, size]: the gains of Qwen3's norm over each head."""
    output: Linear
    feed_forward: Callable[[Tensor], Tensor]


class DecoderOnly:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        config, weights = read_config(folder), Tensors(folder, device, dtype)
        self.device, self.dtype = device, dtype
        self.heads = config["num_attention_heads"]
        self.key_heads = config.get("num_key_value_heads") or self.heads
        self.size = len(weights.stored("model.layers.0.self_attn.q_proj.weight")) // self.heads
        self.epsilon = config.get("rms_norm_eps", 1e-6)
        frequencies, self.rotation_scale = _rotary_frequencies(folder, config, self.size)
        self.frequencies = frequencies.to(device)

        self.blocks = [self._block(weights, config, f"model.layers.{n}") for n in range(config["num_hidden_layers"])]
        tied = config.get("tie_word_embeddings", False)
        self.embedding = weights.stored("model.embed_tokens.weight", *["lm_head.weight"] * tied)
        self.head = weights.stored("lm_head.weight", *["model.embed_tokens.weight"] * tied).to(dtype)
        self.output_gain = weights["model.norm.weight"]
        kept = 2 * len(self.blocks) * self.key_heads * self.size
        self.bytes_per_token = (kept + config["intermediate_size"]) * dtype.itemsize
        self._opening = np.empty(0, np.int32)
        self._opening_memory = self.memory(1, 0)

    def _block(self, weights: Tensors, config: Config, layer: str) -> Block:
        attention, norm = f"{layer}.self_attn", f"{layer}.post_attention_layernorm"
        # Rotary positions pair value i of a head with value i + size / 2. Side by side, a pair is a complex number.
        paired = torch.arange(self.size).view(2, -1).T.flatten()
        order = torch.arange((self.heads + 2 * self.key_heads) * self.size).view(-1, self.size)
        order[: -self.key_heads] = order[: -self.key_heads, paired]
        weight, bias = weights.product(*(f"{attention}.{part}_proj" for part in "qkv"), norm=f"{layer}.input_layernorm")
        head_gains = None
        if config["model_type"] == "qwen3":
            query_gain, key_gain = (weights[f"{attention}.{part}_norm.weight"][paired] for part in "qk")
            head_gains = torch.cat([query_gain.expand(self.heads, -1), key_gain.expand(self.key_heads, -1)])
        return Block(
            Linear(weight[order.flatten()], None if bias is None else bias[order.flatten()]),
            head_gains,
            weights.linear(f"{attention}.o_proj"),
            feed_forward(
                activation_name(config),
                weights.linear(f"{layer}.mlp.gate_proj", norm=norm),
                weights.linear(f"{layer}.mlp.up_proj", norm=norm),
                *weights.product(f"{layer}.mlp.down_proj"),
            ),
        )

    def encode(self, prompts: Ragged, opening: int, slots: int) -> "DecoderOnlyContext":
        if not np.array_equal(prompts.values[:opening], self._opening):
            tokens, memory = prompts.values[:opening].copy(), self.memory(1, opening)
            self._read(Ragged(np.array([0, opening]), tokens), 0, memory)
            self._opening, self._opening_memory = tokens, memory

        # A prompt's last token is left for slot 0.
        lengths = prompts.lengths - 1
        memory = self.memory(prompts.row_count, int(lengths.max()) + slots)
        memory.layers[:, :, :opening] = self._opening_memory.layers
        rest = positions_of(prompts.offsets[:-1] + opening, lengths - opening)
        self._read(Ragged(offsets_of(lengths - opening), prompts.values[rest]), opening, memory)
        last_tokens = torch.as_tensor(prompts.values[prompts.offsets[1:] - 1], device=self.device).long()
        return DecoderOnlyContext(self, memory, torch.as_tensor(lengths, device=self.device), last_tokens)

    def memory(self, owners: int, places: int) -> Memory:
        return Memory((len(self.blocks), owners, places, self.key_heads, self.size), self.device, self.dtype)

    def _read(self, texts: Ragged, start: int, memory: Memory) -> None:
        if len(texts.values):
            owners, positions, tokens = prompt_rows(texts, self.device)
            positions += start
            sight = Sight(owners, positions + 1, no_paths(owners), positions)
            self.run(tokens, sight, memory, positions, memory_only=True)

    def run(self, tokens: Tensor, sight: Sight, memory: Memory, places: Tensor, memory_only: bool = False) -> Tensor:
        """Pass rows through the blocks, keeping their keys and values at `places`."""
        addresses = memory.addresses(sight.owners, places)
        attention = plan_attention(sight, memory.layers[0], self.heads, scale=self.size**-0.5)
        angles = sight.positions[:, None, None] * self.frequencies
        rotations = torch.complex(angles.cos(), angles.sin()) * self.rotation_scale
        query_width, turned_width = self.heads * self.size, (self.heads + self.key_heads) * self.size

        hidden = self.embedding.index_select(0, tokens).float()
        for layer, block in enumerate(self.blocks):
            if layer == 0:
                projected = project_tokens(block.projections, self.embedding, tokens, self.epsilon)
            else:
                projected = block.projections(normalise(hidden, self.epsilon))
            self._rotate(projected[:, :turned_width].unflatten(1, (-1, self.size)), block.head_gains, rotations)
            memory.write(layer, addresses, projected[:, query_width:])
            if memory_only and block is self.blocks[-1]:
                break
            hidden += block.output(attention(projected[:, :query_width], memory.layers[layer]))
            hidden += block.feed_forward(normalise(hidden, self.epsilon))
        return hidden

    def _rotate(self, heads: Tensor, gains: Tensor | None, rotations: Tensor) -> None:
        turned = heads.float()
        if gains is not None:
            turned = normalise(turned.flatten(0, 1), self.epsilon).view(heads.shape).mul_(gains)
        torch.view_as_complex(turned.unflatten(2, (-1, 2))).mul_(rotations)
        heads.copy_(turned)


@dataclass(frozen=True)
class DecoderOnlyContext:
    """A prompt's memory holds its first `lengths` tokens, and then its slots."""

    model: DecoderOnly
    memory: Memory
    lengths: Tensor
    start_tokens: Tensor

    def extend(self, step: Step) -> Tensor:
        lengths, on_path = self.lengths[step.owners], step.paths != PAD
        paths = step.paths + lengths[:, None] * on_path
        sight = Sight(step.owners, lengths, paths, lengths + on_path.sum(dim=1) - 1)
        hidden = self.model.run(step.tokens, sight, self.memory, paths[:, 0])
        return normalise(hidden, self.model.epsilon).mul_(self.model.output_gain)


def _rotary_frequencies(folder: Path, config: Config, size: int) -> tuple[Tensor, float]:
    """The angle by which each pair of a head's values turns for one position, and the gain that goes with it."""
    rope = rope_parameters(config)
    if rope["rope_type"] == "default":
        return 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2) / size), 1.0
    # These imports take seconds, which only models with a stretched context pay.
    from transformers import AutoConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    return ROPE_INIT_FUNCTIONS[rope["rope_type"]](AutoConfig.from_pretrained(folder, trust_remote_code=False))
