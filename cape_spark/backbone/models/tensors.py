"""A checkpoint's tensors by name. Files are mapped, not read whole, and no code in them is run."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from cape_spark.backbone.checkpoint import weight_files
from cape_spark.backbone.models.weights import Linear
from cape_spark.errors import InputError


class Tensors:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._tensors = {
            name.replace("_orig_mod.", ""): tensor  # torch.compile puts that into the names of what it wraps
            for path in weight_files(folder)
            for name, tensor in _read(path).items()
        }
        self._on_device: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def stored(self, *names: str) -> Tensor:
        """The first of these tensors that the checkpoint has, on the device and in the precision of its file."""
        name = self._first_of(*names)
        if name not in self._on_device:  # tied weights share one copy
            self._on_device[name] = self._tensors[name].to(self.device)
        return self._on_device[name]

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[self._first_of(name)].to(self.device).float()

    def _first_of(self, *names: str) -> str:
        for name in names:
            if name in self:
                return name
        raise InputError(f"The weights at backbone.path lack {names[0]}, which config.json calls for.")

    def product(self, *modules: str, norm: str | None = None) -> tuple[Tensor, Tensor | None]:
        """The fp32 weight and bias of these modules side by side, with the gain of the norm before them folded in."""
        weight = torch.cat([self[f"{module}.weight"] for module in modules])
        if norm:
            weight *= self[f"{norm}.weight"]
        bias = torch.cat([self[f"{module}.bias"] for module in modules]) if f"{modules[0]}.bias" in self else None
        return weight, bias

    def linear(self, *modules: str, norm: str | None = None, exact: bool = False) -> Linear:
        return Linear(*self.product(*modules, norm=norm), self.dtype, exact)


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, OSError) as error:
        raise InputError(f"{path.name} at backbone.path is damaged, or holds more than tensors.") from error
