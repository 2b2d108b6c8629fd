"""From a folder to a backbone that is ready to search."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name

import torch
from tokenizers import Tokenizer

from cape_spark.backbone.checkpoint import check_checkpoint, load_tokenizer, read_config
from cape_spark.backbone.lanes import GPU_LANES, Lanes
from cape_spark.backbone.model import Model
from cape_spark.backbone.models.decoder_only import DecoderOnly
from cape_spark.backbone.models.layers import Layers
from cape_spark.backbone.models.t5 import T5
from cape_spark.errors import InputError
from cape_spark.settings.model import BackboneSettings


@dataclass(frozen=True)
class Backbone:
    settings: BackboneSettings
    tokenizer: Tokenizer
    model: Model
    device: torch.device
    lanes: Lanes
    layers: Layers = field(default_factory=Layers)
    kernel_fault: str | None = None
    """Why it runs on plain torch, if the GPU's kernels were tried and failed."""

    def on(self, layers: Layers) -> "Backbone":
        """A built-in model on other layers, with the same one copy of the weights."""
        assert isinstance(self.model, T5 | DecoderOnly)
        model = copy(self.model)
        model.layers = layers
        return replace(self, model=model, layers=layers)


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
    # A plugin is never asked to run two batches at once.
    lanes = Lanes(place, GPU_LANES if place.type == "cuda" and not settings.plugin else 1)
    return Backbone(settings, load_tokenizer(folder), model, place, lanes)


def _model_class(settings: BackboneSettings, folder: Path) -> Callable[[Path, torch.device, torch.dtype], Model]:
    if not settings.plugin:
        return T5 if read_config(folder)["model_type"] == "t5" else DecoderOnly
    try:
        return resolve_name(settings.plugin)
    except (ImportError, AttributeError) as error:
        raise InputError(f"backbone.plugin names {settings.plugin}, which cannot be imported: {error}") from error
