"""What the search asks of a model. The built-in families follow it, and so does a `backbone.plugin`."""

from typing import NamedTuple, Protocol

from torch import Tensor

from cape_spark.arrays import Ragged


class Step(NamedTuple):
    """Tokens that each continue a prompt, or an earlier token of that prompt's tree. One token is one row."""

    owners: Tensor
    """int64 [rows], ascending: each row's prompt."""
    tokens: Tensor
    """int64 [rows]"""
    paths: Tensor
    """int64 [rows, longest path]: the row's own slot, its parent's, and so on back to slot 0; then `PAD`.

    Each prompt numbers its slots from 0, and uses each once.
    """


class Context(Protocol):
    """A batch of encoded prompts, and whatever the model keeps of the tokens that followed them."""

    @property
    def start_tokens(self) -> Tensor:
        """int64 [prompts]: the token for slot 0, whose output predicts the first code."""

    def extend(self, step: Step) -> Tensor:
        """Run the step's rows, and give their outputs as [rows, width]."""


class Model(Protocol):
    """It is made as `Model(folder, device, dtype)`: once in each process on a CPU, and in each task on a GPU."""

    head: Tensor
    """[vocabulary, width]: a row's logits are `head @ output`."""
    bytes_per_token: int
    """About how much memory a context needs for one token. It sets the size of a batch."""

    def encode(self, prompts: Ragged, opening: int, slots: int) -> Context:
        """Read prompts whose first `opening` tokens never vary. Each will probably use at most `slots` slots."""
