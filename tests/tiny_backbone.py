"""Tiny random checkpoints, written without importing `transformers` so that they cost a test almost nothing."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from cape_spark.settings.model import BackboneSettings

WIDTH, INNER, HEADS, KEY_HEADS, SIZE, LAYERS = 32, 48, 4, 2, 16, 2
PROMPT = "Items so far: {history}\nNext:\n"


def random_semantic_ids(item_ids, depth=3, seed=0):
    """A distinct ID for each item, from codebooks just large enough to leave the trie sparse."""
    size = int(np.ceil((3 * len(item_ids)) ** (1 / depth))) + 1
    numbers = np.random.default_rng(seed).choice(size**depth, len(item_ids), replace=False)
    codes = np.stack(np.unravel_index(numbers, [size] * depth), axis=1)
    return {str(item): spell(row) for item, row in zip(item_ids, codes, strict=True)}


def spell(codes):
    return [f"<{'abcdefgh'[level]}_{code}>" for level, code in enumerate(codes)]


def write_backbone(folder, item_ids=(), family="t5", *, semantic_ids=None, config=None, seed=0):
    """Write a checkpoint and `index.json` into the folder, and give the settings that name them.

    `semantic_ids` replaces the random ones, and `config` overrides entries of `config.json`; `None` removes one.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    semantic_ids = semantic_ids or random_semantic_ids(list(item_ids), seed=seed)
    (folder / "index.json").write_text(json.dumps(semantic_ids))
    tokenizer = make_tokenizer(family, sorted({token for tokens in semantic_ids.values() for token in tokens}))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "TokenizersBackend"}))

    defaults, shapes = (T5_CONFIG, t5_shapes) if family == "t5" else (DECODER_CONFIG, decoder_shapes)
    config = {**defaults, "model_type": family, "vocab_size": tokenizer.get_vocab_size(), **(config or {})}
    config = {key: value for key, value in config.items() if value is not None}
    (folder / "config.json").write_text(json.dumps(config))
    generator = np.random.default_rng(seed)
    weights = {name: random_weight(name, shape, generator) for name, shape in shapes(config).items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})

    text = {"suffix": "</s>"} if family == "t5" else {"prompt": PROMPT, "separator": ", ", "suffix": "\n</s>"}
    return BackboneSettings(path=str(folder), semantic_ids=str(folder / "index.json"), **text)


def make_tokenizer(family, code_tokens):
    pieces = ["<pad>", "</s>", "<s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.add_tokens(code_tokens[::-1])
    single = {"t5": "$A </s>", "llama": "<s> $A"}.get(family, "$A")
    tokenizer.post_processor = processors.TemplateProcessing(single=single, special_tokens=[("</s>", 1), ("<s>", 2)])
    return tokenizer


def random_weight(name, shape, generator):
    values = generator.standard_normal(shape, np.float32)
    if len(shape) == 1:
        return values / 4 + ("norm" in name)
    # T5 does not scale its attention scores, and leaves that to the queries' weights.
    fan_in = shape[1] * (SIZE if name.endswith(".q.weight") else 1)
    return values if "shared" in name or "relative" in name else values * fan_in**-0.5


T5_CONFIG = {
    "d_model": WIDTH,
    "d_ff": INNER,
    "d_kv": SIZE,
    "num_heads": HEADS,
    "num_layers": LAYERS,
    "decoder_start_token_id": 0,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 16,
}
DECODER_CONFIG = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "head_dim": SIZE,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "num_hidden_layers": LAYERS,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
}


def t5_shapes(config):
    width, inner = config["d_model"], config["num_heads"] * config["d_kv"]
    attention = {"q": (inner, width), "k": (inner, width), "v": (inner, width), "o": (width, inner)}
    inputs = ["wi_0", "wi_1"] if "gated" in config.get("feed_forward_proj", "") else ["wi"]
    dense = {**dict.fromkeys(inputs, (config["d_ff"], width)), "wo": (width, config["d_ff"])}
    stacks = {
        "encoder": {"SelfAttention": attention, "DenseReluDense": dense},
        "decoder": {"SelfAttention": attention, "EncDecAttention": attention, "DenseReluDense": dense},
    }
    shapes = {"shared": (config["vocab_size"], width)}
    if config.get("tie_word_embeddings") is False:
        shapes["lm_head"] = shapes["shared"]
    for stack, modules in stacks.items():
        shapes[f"{stack}.final_layer_norm"] = (width,)
        shapes[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (8, config["num_heads"])
        for block in range(config["num_layers"]):
            for place, (module, parts) in enumerate(modules.items()):
                layer = f"{stack}.block.{block}.layer.{place}"
                shapes[f"{layer}.layer_norm"] = (width,)
                shapes |= {f"{layer}.{module}.{part}": shape for part, shape in parts.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def decoder_shapes(config):
    size, width, inner = config["head_dim"], config["hidden_size"], config["intermediate_size"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    projections, layers = {"q": queries, "k": keys, "v": keys}, range(config["num_hidden_layers"])
    block = {f"self_attn.{part}_proj.weight": (rows, width) for part, rows in projections.items()}
    block |= {"self_attn.o_proj.weight": (width, queries), "mlp.down_proj.weight": (width, inner)}
    block |= dict.fromkeys(["mlp.gate_proj.weight", "mlp.up_proj.weight"], (inner, width))
    block |= dict.fromkeys(["input_layernorm.weight", "post_attention_layernorm.weight"], (width,))
    if config["model_type"] == "qwen2":
        block |= {f"self_attn.{part}_proj.bias": (rows,) for part, rows in projections.items()}
    if config["model_type"] == "qwen3":
        block |= dict.fromkeys(["self_attn.q_norm.weight", "self_attn.k_norm.weight"], (size,))
    shapes = {f"model.layers.{layer}.{name}": shape for layer in layers for name, shape in block.items()}
    shapes |= {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    return shapes
