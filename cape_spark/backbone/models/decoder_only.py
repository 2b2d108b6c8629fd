"""Llama, Qwen2 and Qwen3: the decoder-only models of LC-Rec, MiniOneRec and OpenOneRec."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cape_spark.arrays import PAD, Ragged, offsets_of, positions_of
from cape_spark.backbone.checkpoint import Config, activation_name, read_config, rope_parameters
from cape_spark.backbone.lanes import to_device, wait_for
from cape_spark.backbone.model import Step
from cape_spark.backbone.models.attention import Memory, Sight, no_paths, prompt_rows
from cape_spark.backbone.models.layers import Layers, Plan
from cape_spark.backbone.models.tensors import Tensors
from cape_spark.backbone.models.weights import Block, FeedForward, Heads, Linear


class DecoderOnly:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        config, weights = read_config(folder), Tensors(folder, device, dtype)
        self.device, self.layers = device, Layers()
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
        self._openings: dict[bytes, Memory] = {}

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
        projections = Linear(weight[order.flatten()], None if bias is None else bias[order.flatten()], weights.dtype)
        return Block(
            Heads(projections, weights.linear(f"{attention}.o_proj"), self.epsilon, head_gains),
            FeedForward(
                activation_name(config),
                weights.linear(f"{layer}.mlp.gate_proj", norm=norm),
                weights.linear(f"{layer}.mlp.up_proj", norm=norm),
                weights.linear(f"{layer}.mlp.down_proj"),
                self.epsilon,
            ),
        )

    def encode(self, prompts: Ragged, opening: int, slots: int) -> "DecoderOnlyContext":
        # A prompt's last token is left for slot 0.
        lengths = prompts.lengths - 1
        memory = self._memory(prompts.row_count, int(lengths.max()) + slots, self._opening(prompts.values[:opening]))
        rest = positions_of(prompts.offsets[:-1] + opening, lengths - opening)
        self._read(Ragged(offsets_of(lengths - opening), prompts.values[rest]), opening, memory)
        last_tokens = to_device(prompts.values[prompts.offsets[1:] - 1], self.device).long()
        return DecoderOnlyContext(self, memory, to_device(lengths, self.device), last_tokens)

    def _opening(self, tokens: np.ndarray) -> Memory:
        if (key := tokens.tobytes()) not in self._openings:
            memory = self._memory(1, len(tokens))
            self._read(Ragged(np.array([0, len(tokens)]), tokens), 0, memory)
            wait_for(self.device)  # other lanes will read it
            self._openings.setdefault(key, memory)
        return self._openings[key]

    def _memory(self, owners: int, places: int, opening: Memory | None = None) -> Memory:
        return self.layers.memory((len(self.blocks), owners, places, 2, self.key_heads, self.size), self.head, opening)

    def _read(self, texts: Ragged, start: int, memory: Memory) -> None:
        if len(texts.values):
            owners, positions, tokens = prompt_rows(texts, self.device)
            positions += start
            sight = Sight(owners, positions + 1, no_paths(owners), positions)
            self.run(tokens, sight, memory, positions, memory_only=True)

    def run(self, tokens: Tensor, sight: Sight, memory: Memory, places: Tensor, memory_only: bool = False) -> Tensor:
        """Pass rows through the blocks, keeping their keys and values at `places`."""
        layers, addresses = self.layers, memory.addresses(sight.owners, places)
        angles = sight.positions[:, None, None] * self.frequencies
        rotations = torch.complex(angles.cos(), angles.sin()) * self.rotation_scale
        plan = Plan(memory, layers.attention(sight, memory, self.heads, self.size**-0.5), addresses, rotations)

        hidden = self.embedding.index_select(0, tokens).float()
        for layer, block in enumerate(self.blocks):
            if memory_only and layer == len(self.blocks) - 1:
                layers.remember(hidden, block.heads, plan, layer)
            else:
                hidden = layers.attend(hidden, block.heads, plan, layer, None if layer else tokens)
                hidden = layers.feed_forward(hidden, block.feed_forward)
        return hidden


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
        return self.model.layers.normalise(hidden, self.model.epsilon, self.model.output_gain)


def _rotary_frequencies(folder: Path, config: Config, size: int) -> tuple[Tensor, float]:
    """The angle by which each pair of a head's values turns for one position, and the gain that goes with it."""
    rope = rope_parameters(config)
    if rope["rope_type"] == "default":
        return 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2) / size), 1.0
    # These imports take seconds, which only models with a stretched context pay.
    from transformers import AutoConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    return ROPE_INIT_FUNCTIONS[rope["rope_type"]](AutoConfig.from_pretrained(folder, trust_remote_code=False))
