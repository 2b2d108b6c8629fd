"""What can be learnt from a Hugging Face folder without torch: its config, its tokenizer, and whether it can run."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from cape_spark.arrays import PAD, Ragged, offsets_of
from cape_spark.errors import InputError
from cape_spark.settings.model import BackboneSettings

Config = dict[str, Any]

FAMILIES = ("llama", "qwen2", "qwen3", "t5")
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish")
ROPE_TYPES = ("default", "linear", "llama3", "yarn")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
GENERIC_TOKENIZERS = ("PreTrainedTokenizerFast", "TokenizersBackend")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json")


def check_checkpoint(settings: BackboneSettings, folder: Path) -> None:
    """Refuse a model that the built-in families would not run exactly. A plugin answers for its own."""
    if settings.plugin:
        return
    config = read_config(folder)
    if feature := _unsupported_feature(config):
        raise InputError(
            f"The model at backbone.path has {feature}, which is not supported. "
            "To run it with your own code, set backbone.plugin."
        )
    weight_files(folder)


def _unsupported_feature(config: Config) -> str | None:
    if config.get("model_type") not in FAMILIES:
        return f"model_type {config.get('model_type')!r} (not one of {', '.join(FAMILIES)})"
    if config.get("quantization_config"):
        return "quantized weights"
    if activation_name(config) not in ACTIVATIONS:
        return f"the activation {activation_name(config)!r}"
    if rope_parameters(config)["rope_type"] not in ROPE_TYPES:
        return f"rope_type {rope_parameters(config)['rope_type']!r}"
    if config.get("use_sliding_window") and config.get("max_window_layers", 28) < config["num_hidden_layers"]:
        return "sliding-window attention"
    if set(config.get("layer_types") or ()) - {"full_attention"}:
        return "layers without full attention"
    return None


def read_config(folder: Path) -> Config:
    return _read_json(folder / "config.json")


def activation_name(config: Config) -> str:
    if config["model_type"] != "t5":
        return config.get("hidden_act", "silu")
    projection = config.get("feed_forward_proj", "relu")
    return config.get("dense_act_fn") or ("gelu_new" if projection == "gated-gelu" else projection.split("-")[-1])


def rope_parameters(config: Config) -> Config:
    """The rotary settings, which transformers 5 keeps together and transformers 4 kept apart."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_type": given.get("type", "default"), "rope_theta": config.get("rope_theta") or 10_000.0, **given}


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_FILES:
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            shards = [folder / shard for shard in sorted(set(_read_json(index).get("weight_map", {}).values()))]
            if missing := [shard.name for shard in shards if not shard.is_file()]:
                raise InputError(f"The model at backbone.path lacks {missing[0]}, which {index.name} lists.")
            return shards
    raise InputError(f"The folder at backbone.path holds no weights: neither {' nor '.join(WEIGHT_FILES)}, nor shards.")


def load_tokenizer(folder: Path) -> Tokenizer:
    """The tokenizer that was saved with the model, with no padding and no truncation."""
    if not any((folder / name).is_file() for name in TOKENIZER_FILES):
        raise InputError(f"The folder at backbone.path holds no tokenizer: none of {', '.join(TOKENIZER_FILES)}.")
    described = folder / "tokenizer_config.json"
    try:
        if described.is_file() and _read_json(described).get("tokenizer_class") in GENERIC_TOKENIZERS:
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            # A model's own class rewrites what the files say. Importing it takes seconds, so only then do we.
            from transformers import AutoTokenizer

            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise InputError(f"The tokenizer at backbone.path cannot be loaded: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def token_ids(tokenizer: Tokenizer, tokens: pa.Array | pa.ChunkedArray) -> Ragged:
    """The ids of each list of token strings. A null list is an empty row."""
    flat = pc.list_flatten(tokens)
    vocabulary = tokenizer.get_vocab()
    places = pc.index_in(flat, pa.array(list(vocabulary), flat.type)).fill_null(PAD).to_numpy()
    if (places == PAD).any():
        missing = flat[int(np.argmax(places == PAD))].as_py()
        raise InputError(
            f"The tokenizer at backbone.path lacks the token {missing!r} of backbone.semantic_ids. "
            "Use the semantic IDs that the model was trained on, and the tokenizer that was saved with it."
        )
    lengths = pc.list_value_length(tokens).fill_null(0).to_numpy()
    return Ragged(offsets_of(lengths), np.fromiter(vocabulary.values(), np.int32)[places])


def _read_json(path: Path) -> Config:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"The folder at backbone.path has no readable {path.name}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path.name} at backbone.path is not a JSON object.")
    return content
