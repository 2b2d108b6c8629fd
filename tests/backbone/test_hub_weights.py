"""Real weights from the hub against `transformers`, with some of their tokens standing in for codes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from cape_spark.arrays import PAD, Ragged
from cape_spark.backbone.model import Step
from cape_spark.backbone.models.decoder_only import DecoderOnly
from cape_spark.backbone.models.t5 import T5
from cape_spark.backbone.models.weights import Logits

PROMPT, ANSWER = [*range(300, 324), 1], [1500, 620, 2011]
MODELS = {
    "google/flan-t5-small": (T5, AutoModelForSeq2SeqLM),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (DecoderOnly, AutoModelForCausalLM),
}


def fetch(name):
    try:
        return Path(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"], etag_timeout=10))
    except Exception as error:  # the hub's client raises many kinds
        pytest.skip(f"{name} cannot be fetched: {type(error).__name__}")


def answer_log_probs(model):
    """Of each of the answer's tokens."""
    context, device = model.encode(Ragged.from_lists([PROMPT]), 5, len(ANSWER)), model.head.device
    owner, head, found = torch.zeros(1, dtype=torch.long, device=device), Logits(model.head), []
    for slot, (token, following) in enumerate(zip([int(context.start_tokens[0]), *ANSWER], ANSWER, strict=False)):
        path = torch.arange(slot, PAD, -1, device=device)[None]
        found.append(float(head(context.extend(Step(owner, owner + token, path))).log_softmax(1)[0, following]))
    return found


@pytest.mark.parametrize("name", MODELS)
@torch.inference_mode()
def test_real_weights_score_as_in_transformers_in_32_and_16_bits(name):
    folder, (ours, theirs) = fetch(name), MODELS[name]
    reference = theirs.from_pretrained(folder, dtype=torch.float32)
    if ours is T5:
        logits = reference(input_ids=torch.tensor([PROMPT]), labels=torch.tensor([ANSWER])).logits[0]
    else:
        logits = reference(input_ids=torch.tensor([PROMPT + ANSWER])).logits[0, len(PROMPT) - 1 : -1]
    expected = logits.log_softmax(1)[range(len(ANSWER)), ANSWER]

    for dtype, tolerance in ((torch.float32, 1e-3), (torch.float16, 0.05)):
        found = answer_log_probs(ours(folder, torch.device("cpu"), dtype))
        np.testing.assert_allclose(found, expected, atol=tolerance)
