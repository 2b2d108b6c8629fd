"""Row-by-row work on a GPU, in one pass where torch would take several.

Names in capitals are fixed by the model, and nothing is specialised on a batch's sizes. So the kernels that the check
at load ran are the very ones that every later batch runs.
"""

import triton
import triton.language as tl


@triton.jit
def normalised(rows: tl.tensor, WIDTH: tl.constexpr, EPSILON: tl.constexpr) -> tl.tensor:
    return rows * tl.rsqrt(tl.sum(rows * rows, 1) / WIDTH + EPSILON)[:, None]


@triton.jit
def _activate(values: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "relu":
        values = tl.where(values < 0, 0.0, values)
    elif ACTIVATION == "gelu":
        values *= 0.5 + 0.5 * tl.erf(values * 0.7071067811865476)
    elif ACTIVATION == "silu" or ACTIVATION == "swish":
        values *= tl.sigmoid(values)
    else:  # GELU by tanh, which is a sigmoid
        values *= tl.sigmoid(1.5957691216057308 * (values + 0.044715 * values * values * values))
    return values


@triton.jit
def _tile(TILE: tl.constexpr) -> tl.tensor:
    """This program's rows, as a column."""
    return (tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE))[:, None]


@triton.jit(do_not_specialize=["count"])
def normalise(
    hidden: tl.tensor,
    gain: tl.tensor,
    outputs: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    EPSILON: tl.constexpr,
    TILE: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The norm and the cast to 16 bits."""
    rows, columns = _tile(TILE), tl.arange(0, COLUMNS)
    live = (rows < count) & (columns < WIDTH)
    values = normalised(tl.load(hidden + rows * WIDTH + columns, live, 0.0), WIDTH, EPSILON)
    if gain is not None:
        values *= tl.load(gain + columns, columns < WIDTH, 0.0)
    tl.store(outputs + rows * WIDTH + columns, values, live)


@triton.jit
def rotate_and_write(
    projected: tl.tensor,
    gains: tl.tensor,
    rotations: tl.tensor,
    addresses: tl.tensor,
    memory: tl.tensor,
    HEADS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    EPSILON: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A program takes `TILE` of a row's heads. Queries go back where they were, and keys and values to the memory."""
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE)
    heads = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    source = projected + (row * (HEADS + 2 * KEY_HEADS) + heads) * SIZE + columns
    is_kept, turns = (heads >= HEADS) & (heads < HEADS + 2 * KEY_HEADS), heads < HEADS + KEY_HEADS
    if rotations is None:
        values = tl.load(source, is_kept, 0.0)
    else:
        values = tl.load(source, is_kept | turns, 0.0).to(tl.float32)
        gained = values
        if gains is not None:
            gained = normalised(values, SIZE, EPSILON) * tl.load(gains + heads * SIZE + columns, turns, 0.0)
        real, imaginary = tl.split(tl.reshape(gained, [TILE, SIZE // 2, 2]))
        cosine, sine = tl.split(tl.reshape(tl.load(rotations + row * SIZE + columns), [1, SIZE // 2, 2]))
        turned = tl.join(real * cosine - imaginary * sine, real * sine + imaginary * cosine)
        values = tl.where(turns, tl.reshape(turned, [TILE, SIZE]), values)
        tl.store(source, values, heads < HEADS)
    tl.store(memory + (tl.load(addresses + row) * 2 * KEY_HEADS + heads - HEADS) * SIZE + columns, values, is_kept)


@triton.jit
def gate(
    activated: tl.tensor, gated: tl.tensor, WIDTH: tl.constexpr, ACTIVATION: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    """The gated product, in the place of `activated`."""
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    at, live = tl.program_id(0).to(tl.int64) * WIDTH + columns, columns < WIDTH
    values = _activate(tl.load(activated + at, live, 0.0).to(tl.float32), ACTIVATION)
    tl.store(activated + at, values * tl.load(gated + at, live, 0.0), live)


@triton.jit(do_not_specialize=["count"])
def project_and_write(
    hidden: tl.tensor,
    weight: tl.tensor,
    addresses: tl.tensor,
    memory: tl.tensor,
    count: tl.tensor,
    HIDDEN: tl.constexpr,
    WIDTH: tl.constexpr,
    EPSILON: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """For a narrow model: the norm, and the product that makes keys and values, straight into the memory."""
    rows, columns = _tile(TILE), tl.arange(0, HIDDEN)
    state = tl.load(hidden + rows * HIDDEN + columns, rows < count, 0.0)
    inputs = normalised(state, HIDDEN, EPSILON).to(weight.dtype.element_ty)
    targets = memory + tl.load(addresses + rows, rows < count, 0) * WIDTH
    for start in range(0, WIDTH, TILE):
        units = start + tl.arange(0, TILE)
        tl.store(targets + units, tl.dot(inputs, tl.load(weight + units * HIDDEN + columns[:, None])), rows < count)


@triton.jit(do_not_specialize=["count"])
def feed_forward_and_add(
    hidden: tl.tensor,
    first_weight: tl.tensor,
    second_weight: tl.tensor,
    count: tl.tensor,
    HIDDEN: tl.constexpr,
    WIDTH: tl.constexpr,
    ACTIVATION: tl.constexpr,
    EPSILON: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """For a narrow model: norm, both products and add. The inner values never leave the registers."""
    rows, columns = _tile(TILE), tl.arange(0, HIDDEN)
    state = tl.load(hidden + rows * HIDDEN + columns, rows < count, 0.0)
    inputs = normalised(state, HIDDEN, EPSILON).to(first_weight.dtype.element_ty)
    for start in range(0, WIDTH, TILE):
        units = start + tl.arange(0, TILE)
        inner = _activate(tl.dot(inputs, tl.load(first_weight + units * HIDDEN + columns[:, None])), ACTIVATION)
        state = tl.dot(inner.to(inputs.dtype), tl.load(second_weight + columns * WIDTH + units[:, None]), state)
    tl.store(hidden + rows * HIDDEN + columns, state, rows < count)
