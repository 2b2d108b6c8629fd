"""Each Triton kernel against plain torch in fp32: on the GPU, or in the interpreter, which checks its addresses."""

import pytest
import torch

from cape_spark.arrays import PAD
from cape_spark.backbone.kernels.fused import Fused
from cape_spark.backbone.models.attention import Memory, Sight
from cape_spark.backbone.models.layers import ACTIVATIONS, Layers, Plan
from cape_spark.backbone.models.weights import FeedForward, Heads, Linear

FUSED, PLAIN = Fused(torch.float16), Layers()
OWNERS, PLACES, REACH = 3, 50, 45


@pytest.fixture(autouse=True)
def _traffic_is_counted_in_full(gpu):
    torch.manual_seed(0)
    with torch.inference_mode():
        yield
    for name, counted, touched in gpu.kernel_bytes if gpu else ():
        assert touched <= counted <= 1.1 * touched, name


def noise(*shape):
    """fp32 values that fp16 holds exactly."""
    return torch.randn(shape).half().float()


def both(step):
    """`step(layers, put, linear)` each way. `put` places a tensor, in 16 bits if asked; `linear` makes a product."""
    results = []
    for layers, device, dtype in ((FUSED, "cuda:0", torch.float16), (PLAIN, "cpu", torch.float32)):

        def put(tensor, narrow=False, device=device, dtype=dtype):
            return None if tensor is None else tensor.clone().to(device, dtype if narrow else tensor.dtype)

        def linear(outputs, inputs, biased=False, dtype=dtype):
            return Linear(put(noise(outputs, inputs) / inputs**0.5), put(noise(outputs)) if biased else None, dtype)

        torch.manual_seed(1)
        results.append([result.cpu().float() for result in step(layers, put, linear)])
    torch.testing.assert_close(*results, atol=0.015, rtol=0.004)


@pytest.mark.parametrize(
    ("width", "heads", "key_heads", "size", "opening", "steps", "kind"),
    [
        (32, 2, 2, 32, 0, 3, "biased"),
        (32, 2, 1, 32, 0, 0, "biased"),
        (64, 2, 2, 16, 0, 0, "reading"),
        (48, 3, 3, 16, 0, 2, "biased"),
        (48, 2, 2, 16, 0, 0, "reading"),
        (48, 6, 2, 128, 7, 4, "rotated"),
        (48, 18, 3, 128, 35, 0, "rotated and gained"),
    ],
)
def test_attention_with_its_products_rotations_and_writes(width, heads, key_heads, size, opening, steps, kind):
    owners = torch.tensor([0] * (35 if heads == key_heads or width == 32 else 6) + [2] * 2)
    counts = torch.randint(opening + (not steps), 41, owners.shape)
    paths = 41 + torch.rand(len(owners), PLACES - 41).argsort()[:, :steps]
    paths[::3, 2:] = PAD
    bias = noise(heads, 2 * REACH + 1) if kind == "biased" else None
    sight = Sight(owners, counts, paths, torch.randint(41, owners.shape), bias)
    places = torch.cat([torch.randperm(PLACES - opening)[: (owners == owner).sum()] for owner in (0, 2)]) + opening
    stored = noise(2, OWNERS, PLACES, 2, key_heads, size)
    stored[:, :, :opening] = stored[:, :1, :opening].clone()
    rotations = torch.polar(torch.ones(1), noise(len(owners), 1, size // 2)) if "rotated" in kind else None
    gains = 1 + noise(heads + key_heads, size) / 4 if "gained" in kind else None

    def step(layers, put, linear):
        start = opening if layers is FUSED else 0
        memory = Memory(put(stored[:, :, start:], True), Memory(put(stored[:, :1, :start], True)) if start else None)
        addresses = None if kind == "reading" else memory.addresses(put(owners), put(places))
        attention = layers.attention(Sight(*map(put, sight)), memory, heads, size**-0.5)
        projections = linear(heads * size + (0 if kind == "reading" else memory.width), width, kind == "rotated")
        weights = Heads(projections, linear(width, heads * size, kind == "rotated"), 1e-6, put(gains))
        hidden = layers.attend(
            put(3 * noise(len(owners), width)), weights, Plan(memory, attention, addresses, put(rotations)), 1
        )
        return hidden, memory.layers[:, :, opening - start :]

    both(step)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("rows", "width", "inner", "gated"), [(70, 32, 128, False), (2, 40, 1100, True)])
def test_feed_forward(activation, rows, width, inner, gated):
    def step(layers, put, linear):
        products = linear(inner, width), linear(inner, width) if gated else None, linear(width, inner)
        return [layers.feed_forward(put(3 * noise(rows, width)), FeedForward(activation, *products, 1e-6))]

    both(step)


@pytest.mark.parametrize(("rows", "width"), [(19, 100), (2, 1536)])
def test_the_last_norm_takes_values_beyond_fp16(rows, width):
    both(lambda layers, put, _: [layers.normalise(put(1e6 * noise(rows, width)), 1e-6, put(noise(width)))])


@pytest.mark.parametrize(("width", "count"), [(70, 1), (2500, 1030)])
def test_log_probs(width, count):
    def step(layers, put, _):
        logits = 30 * noise(3, width)
        logits[:, -5:] = -torch.inf
        return [layers.log_probs(put(logits), put(torch.randperm(width - 5))[1 : count + 1])]

    both(step)
