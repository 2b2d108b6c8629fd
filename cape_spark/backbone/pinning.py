"""Pins a checkpoint on the driver, and finds it again on each node."""

from dataclasses import dataclass
from pathlib import Path

from cape_spark.errors import InputError
from cape_spark.storage.cache import Cache
from cape_spark.storage.fingerprints import copy_file, fingerprint_files
from cape_spark.storage.paths import StorePath, open_path

_TRAINER_STATE = ("optimizer", "scheduler", "rng_state")
_HUB_FILES = ["*.json", "*.safetensors", "*.model", "*.txt"]
_REFUSALS = (401, 403, 404)


@dataclass(frozen=True)
class PinnedCheckpoint:
    fingerprint: str
    """Of the files' content, or the hub's commit."""
    files: tuple[StorePath, ...] = ()
    hub_name: str | None = None
    cache_path: str | None = None

    def folder(self) -> Path:
        """This node's own copy, which holds the very bytes that were fingerprinted."""
        if self.hub_name:
            return _download(self.hub_name, self.fingerprint)
        return Cache(self.fingerprint, self.cache_path).folder("weights", self._copy)

    def _copy(self, folder: Path) -> None:
        copies = [open_path(folder) / file.name for file in self.files]
        for file, copy in zip(self.files, copies, strict=True):
            copy_file(file, copy)
        if fingerprint_files(copies) != self.fingerprint:
            raise InputError(
                "The files at backbone.path were changed after this run began. Run again to read them afresh, and "
                "give each model a folder of its own."
            )


def pin_checkpoint(location: str, source: StorePath, cache_path: str | None) -> PinnedCheckpoint:
    if source.is_folder():
        files = [
            file for file in source.children() if not file.is_folder() and not file.name.startswith(_TRAINER_STATE)
        ]
        if files:
            return PinnedCheckpoint(fingerprint_files(files), tuple(files), cache_path=cache_path)
    if location.count("/") != 1 or location.startswith("/"):
        raise InputError(f"backbone.path: there is no checkpoint folder at {location}. A hub name is owner/name.")
    return PinnedCheckpoint(_newest_commit(location), hub_name=location)


def _newest_commit(name: str) -> str:
    """Only here can a failure mean a wrong name, and only if the hub says so. No answer is bad luck."""
    try:
        return _download(name, None).name
    except (OSError, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = str(error).partition("\n")[0]
        if status in _REFUSALS or not isinstance(error, OSError):
            raise InputError(
                f"backbone.path: {name} is neither a folder nor a model that the hub gives: {cause}"
            ) from None
        raise OSError(f"backbone.path: {name} is no folder, and fetching it from the hub failed: {cause}") from error


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, revision=revision, allow_patterns=_HUB_FILES, ignore_patterns="*/*"))
    if not any(folder.glob("*.safetensors")):
        snapshot_download(name, revision=folder.name, allow_patterns="pytorch_model*.bin")
    return folder
