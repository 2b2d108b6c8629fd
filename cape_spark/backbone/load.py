"""From a folder to a backbone that is ready to search."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import torch
from tokenizers import Tokenizer

from cape_spark.backbone.checkpoint import check_checkpoint, load_tokenizer, read_config
from cape_spark.backbone.model import Model
from cape_spark.backbone.models.decoder_only import DecoderOnly
from cape_spark.backbone.models.t5 import T5
from cape_spark.errors import InputError
from cape_spark.settings.model import BackboneSettings


@dataclass(frozen=True)
class Backbone:
    settings: BackboneSettings
    tokenizer: Tokenizer
    model: Model
    device: torch.device
    kernel_fault: str | None = None
    """Why it runs on plain torch, if the GPU's kernels were tried and failed."""


def load_backbone(settings: BackboneSettings, folder: Path, device: str) -> Backbone:
    """`device` is `cpu` or `cuda:N`."""
    check_checkpoint(settings, folder)
    place = torch.device(device)
    if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise InputError(f"backbone.device asks for {device}, and torch finds {torch.cuda.device_count()} GPUs.")
    # fp16 keeps far more of fp32's lists than bf16 does.
    automatic = torch.float32 if place.type == "cpu" else torch.float16
    dtype = automatic if settings.dtype == "auto" else getattr(torch, settings.dtype)
    with torch.inference_mode():
        model = _model_class(settings, folder)(folder, place, dtype)
    return Backbone(settings, load_tokenizer(folder), model, place)


def _model_class(settings: BackboneSettings, folder: Path) -> Callable[[Path, torch.device, torch.dtype], Model]:
    if not settings.plugin:
        return T5 if read_config(folder)["model_type"] == "t5" else DecoderOnly
    try:
        return resolve_name(settings.plugin)
    except (ImportError, AttributeError) as error:
        raise InputError(f"backbone.plugin names {settings.plugin}, which cannot be imported: {error}") from error
