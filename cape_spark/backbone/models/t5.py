"""T5, plain or gated: the encoder-decoder of TIGER and LETTER."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cape_spark.arrays import Ragged
from cape_spark.backbone.checkpoint import activation_name, read_config
from cape_spark.backbone.model import Step
from cape_spark.backbone.models.attention import Attention, Memory, Sight, no_paths, plan_attention, prompt_rows
from cape_spark.backbone.models.layers import Linear, feed_forward, normalise, project_tokens
from cape_spark.backbone.models.tensors import Tensors


@dataclass(frozen=True)
class Block:
    projections: Linear
    output: Linear
    feed_forward: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class CrossAttention:
    queries: Linear
    keys_and_values: Linear
    output: Linear


class T5:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        config, weights = read_config(folder), Tensors(folder, device, dtype)
        self.device, self.dtype = device, dtype
        self.heads, self.size = config["num_heads"], config["d_kv"]
        self.epsilon = config.get("layer_norm_epsilon", 1e-6)
        self.start_token = config.get("decoder_start_token_id") or 0
        self.max_distance = config.get("relative_attention_max_distance", 128)

        activation = activation_name(config)
        layers = range(config.get("num_decoder_layers") or config["num_layers"])
        self.encoder = [_block(weights, f"encoder.block.{n}", 1, activation) for n in range(config["num_layers"])]
        self.decoder = [_block(weights, f"decoder.block.{n}", 2, activation) for n in layers]
        self.crossings = [_cross_attention(weights, f"decoder.block.{n}.layer.1") for n in layers]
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

    def encode(self, prompts: Ragged, opening: int, slots: int) -> "T5Context":
        return T5Context(self, prompts, slots)

    def memory(self, layers: int, owners: int, places: int) -> Memory:
        return Memory((layers, owners, places, self.heads, self.size), self.device, self.dtype)

    def bias(self, reach: int, encoder: bool) -> Tensor:
        """Each head's bias for keys from `reach` places before a row to `reach` after it."""
        table = self.encoder_buckets if encoder else self.decoder_buckets
        offsets = torch.arange(-reach, reach + 1)
        count = len(table) // 2 if encoder else len(table)
        distances, exact = offsets.abs(), count // 2
        spread = torch.log(distances.clamp(min=1) / exact) / math.log(self.max_distance / exact) * (count - exact)
        buckets = torch.where(distances < exact, distances, (exact + spread.long()).clamp(max=count - 1))
        return table[buckets + (offsets > 0) * count * encoder].T.contiguous()


class T5Context:
    def __init__(self, model: T5, prompts: Ragged, slots: int) -> None:
        self.model = model
        self.lengths = torch.as_tensor(prompts.lengths, device=model.device)
        self.start_tokens = torch.full_like(self.lengths, model.start_token)
        self.tree = model.memory(len(model.decoder), prompts.row_count, slots)

        longest = int(prompts.lengths.max())
        owners, positions, tokens = prompt_rows(prompts, model.device)
        self.prompt = model.memory(len(model.decoder), prompts.row_count, longest)
        addresses = self.prompt.addresses(owners, positions)
        sight = Sight(owners, self.lengths[owners], no_paths(owners), positions, model.bias(longest, encoder=True))
        attention = plan_attention(sight, self.prompt.layers[0], model.heads, scale=1.0)
        hidden = model.encoder_embedding.index_select(0, tokens).float()
        for block in model.encoder:
            projected = block.projections(normalise(hidden, model.epsilon))
            # The encoder keeps nothing, so it borrows the memory that cross-attention is about to fill.
            hidden += block.output(_attend_to_self(projected, attention, self.prompt, 0, addresses))
            hidden += block.feed_forward(normalise(hidden, model.epsilon))
        encoded = normalise(hidden, model.epsilon)
        for layer, crossing in enumerate(model.crossings):
            self.prompt.write(layer, addresses, crossing.keys_and_values(encoded))

    def extend(self, step: Step) -> Tensor:
        model, (owners, tokens, paths) = self.model, step
        addresses = self.tree.addresses(owners, paths[:, 0])
        zeros = torch.zeros_like(owners)
        ancestors = Sight(owners, zeros, paths, zeros, model.bias(paths.shape[1], encoder=False))
        to_tree = plan_attention(ancestors, self.tree.layers[0], model.heads, scale=1.0)
        whole_prompt = Sight(owners, self.lengths[owners], no_paths(owners), zeros)
        to_prompt = plan_attention(whole_prompt, self.prompt.layers[0], model.heads, scale=1.0)

        hidden = model.embedding.index_select(0, tokens).float()
        for layer, (block, crossing) in enumerate(zip(model.decoder, model.crossings, strict=True)):
            if layer == 0:
                projected = project_tokens(block.projections, model.embedding, tokens, model.epsilon)
            else:
                projected = block.projections(normalise(hidden, model.epsilon))
            hidden += block.output(_attend_to_self(projected, to_tree, self.tree, layer, addresses))
            queries = crossing.queries(normalise(hidden, model.epsilon))
            hidden += crossing.output(to_prompt(queries, self.prompt.layers[layer]))
            hidden += block.feed_forward(normalise(hidden, model.epsilon))
        return normalise(hidden, model.epsilon).mul_(model.output_gain)


def _attend_to_self(projected: Tensor, attention: Attention, memory: Memory, layer: int, addresses: Tensor) -> Tensor:
    width = projected.shape[1] // 3
    memory.write(layer, addresses, projected[:, width:])
    return attention(projected[:, :width], memory.layers[layer])


def _block(weights: Tensors, block: str, feed_forward_place: int, activation: str) -> Block:
    attention, dense = f"{block}.layer.0.SelfAttention", f"{block}.layer.{feed_forward_place}.DenseReluDense"
    norm = f"{block}.layer.{feed_forward_place}.layer_norm"
    gated = f"{dense}.wi_0.weight" in weights
    return Block(
        weights.linear(f"{attention}.q", f"{attention}.k", f"{attention}.v", norm=f"{block}.layer.0.layer_norm"),
        weights.linear(f"{attention}.o"),
        feed_forward(
            activation,
            weights.linear(f"{dense}.wi_0" if gated else f"{dense}.wi", norm=norm),
            weights.linear(f"{dense}.wi_1", norm=norm) if gated else None,
            *weights.product(f"{dense}.wo"),
        ),
    )


def _cross_attention(weights: Tensors, layer: str) -> CrossAttention:
    attention = f"{layer}.EncDecAttention"
    return CrossAttention(
        weights.linear(f"{attention}.q", norm=f"{layer}.layer_norm"),
        weights.linear(f"{attention}.k", f"{attention}.v", norm="encoder.final_layer_norm"),
        weights.linear(f"{attention}.o"),
    )
