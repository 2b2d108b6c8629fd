"""T5, plain or gated: the encoder-decoder of TIGER and LETTER."""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cape_spark.arrays import Ragged
from cape_spark.backbone.checkpoint import activation_name, read_config
from cape_spark.backbone.lanes import to_device
from cape_spark.backbone.model import Step
from cape_spark.backbone.models.attention import Memory, Sight, no_paths, prompt_rows
from cape_spark.backbone.models.layers import Layers, Plan
from cape_spark.backbone.models.tensors import Tensors
from cape_spark.backbone.models.weights import Block, FeedForward, Heads


class Crossing(NamedTuple):
    """Cross-attention's weights, for the decoder's rows and for the prompt's."""

    queries: Heads
    keys_and_values: Heads


class T5:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        config, weights = read_config(folder), Tensors(folder, device, dtype)
        self.device, self.layers = device, Layers()
        self.heads, self.size = config["num_heads"], config["d_kv"]
        self.epsilon = config.get("layer_norm_epsilon", 1e-6)
        self.start_token = config.get("decoder_start_token_id") or 0
        self.max_distance = config.get("relative_attention_max_distance", 128)

        kind, layers = activation_name(config), range(config.get("num_decoder_layers") or config["num_layers"])
        self.encoder = [self._block(weights, f"encoder.block.{n}", 1, kind) for n in range(config["num_layers"])]
        self.decoder = [self._block(weights, f"decoder.block.{n}", 2, kind) for n in layers]
        self.crossings = [self._crossing(weights, f"decoder.block.{n}.layer.1") for n in layers]
        self.encoder_buckets, self.decoder_buckets = (
            weights[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
            for stack in ("encoder", "decoder")
        )

        tied = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")
        self.encoder_embedding, self.embedding, head = (weights.stored(own, *tied) for own in tied[1:])
        self.head = head.to(dtype)
        self.output_gain = weights["decoder.final_layer_norm.weight"]
        if config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False):
            self.output_gain = self.output_gain * config["d_model"] ** -0.5
        self.bytes_per_token = (2 * len(layers) * self.heads * self.size + config["d_ff"]) * dtype.itemsize

    def _block(self, weights: Tensors, block: str, feed_forward_place: int, activation: str) -> Block:
        attention, dense = f"{block}.layer.0.SelfAttention", f"{block}.layer.{feed_forward_place}.DenseReluDense"
        norm = f"{block}.layer.{feed_forward_place}.layer_norm"
        gated = f"{dense}.wi_0.weight" in weights
        projections = weights.linear(*(f"{attention}.{part}" for part in "qkv"), norm=f"{block}.layer.0.layer_norm")
        return Block(
            Heads(projections, weights.linear(f"{attention}.o"), self.epsilon),
            FeedForward(
                activation,
                weights.linear(f"{dense}.wi_0" if gated else f"{dense}.wi", norm=norm),
                weights.linear(f"{dense}.wi_1", norm=norm) if gated else None,
                weights.linear(f"{dense}.wo", exact=True),  # in Flan-T5 its results overflow fp16
                self.epsilon,
            ),
        )

    def _crossing(self, weights: Tensors, layer: str) -> Crossing:
        attention = f"{layer}.EncDecAttention"
        queries = weights.linear(f"{attention}.q", norm=f"{layer}.layer_norm")
        keys_and_values = weights.linear(f"{attention}.k", f"{attention}.v", norm="encoder.final_layer_norm")
        output = weights.linear(f"{attention}.o")
        return Crossing(Heads(queries, output, self.epsilon), Heads(keys_and_values, output, self.epsilon))

    def encode(self, prompts: Ragged, opening: int, slots: int) -> "T5Context":
        return T5Context(self, prompts, slots)

    def memory(self, owners: int, places: int) -> Memory:
        return self.layers.memory((len(self.decoder), owners, places, 2, self.heads, self.size), self.head)

    def plan(self, sight: Sight, memory: Memory, places: Tensor | None = None) -> Plan:
        addresses = None if places is None else memory.addresses(sight.owners, places)
        return Plan(memory, self.layers.attention(sight, memory, self.heads, scale=1.0), addresses)

    def bias(self, reach: int, encoder: bool) -> Tensor:
        """Each head's bias for keys from `reach` places before a row to `reach` after it."""
        table = self.encoder_buckets if encoder else self.decoder_buckets
        offsets = torch.arange(-reach, reach + 1)
        count = len(table) // 2 if encoder else len(table)
        distances, exact = offsets.abs(), count // 2
        spread = torch.log(distances.clamp(min=1) / exact) / math.log(self.max_distance / exact) * (count - exact)
        buckets = torch.where(distances < exact, distances, (exact + spread.long()).clamp(max=count - 1))
        return table[to_device((buckets + (offsets > 0) * count * encoder).numpy(), self.device)].T.contiguous()


class T5Context:
    def __init__(self, model: T5, prompts: Ragged, slots: int) -> None:
        self.model, layers, longest = model, model.layers, int(prompts.lengths.max())
        self.lengths = to_device(prompts.lengths, model.device)
        self.start_tokens = torch.full_like(self.lengths, model.start_token)
        self.prompt, self.tree = model.memory(prompts.row_count, longest), model.memory(prompts.row_count, slots)

        owners, positions, tokens = prompt_rows(prompts, model.device)
        sight = Sight(owners, self.lengths[owners], no_paths(owners), positions, model.bias(longest, encoder=True))
        plan = model.plan(sight, self.prompt, positions)
        hidden = model.encoder_embedding.index_select(0, tokens).float()
        for block in model.encoder:
            # The encoder keeps nothing, so it borrows the first layer of the memory that is about to be filled.
            hidden = layers.feed_forward(layers.attend(hidden, block.heads, plan, 0), block.feed_forward)
        for layer, crossing in enumerate(model.crossings):
            layers.remember(hidden, crossing.keys_and_values, plan, layer)

    def extend(self, step: Step) -> Tensor:
        model, layers, (owners, tokens, paths) = self.model, self.model.layers, step
        zeros = torch.zeros_like(owners)
        ancestors = Sight(owners, zeros, paths, zeros, model.bias(paths.shape[1], encoder=False))
        to_tree = model.plan(ancestors, self.tree, paths[:, 0])
        to_prompt = model.plan(Sight(owners, self.lengths[owners], no_paths(owners), zeros), self.prompt)

        hidden = model.embedding.index_select(0, tokens).float()
        for layer, (block, crossing) in enumerate(zip(model.decoder, model.crossings, strict=True)):
            hidden = layers.attend(hidden, block.heads, to_tree, layer, None if layer else tokens)
            hidden = layers.attend(hidden, crossing.queries, to_prompt, layer)
            hidden = layers.feed_forward(hidden, block.feed_forward)
        return layers.normalise(hidden, model.epsilon, model.output_gain)
