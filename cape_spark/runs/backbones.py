"""A trained backbone in its run folder, and the `backbone.toml` files that point to it."""

from pathlib import Path
from typing import Any

import tomli_w

from cape_spark.storage.paths import StorePath

BACKBONE = "backbone"
"""The Hugging Face folder. It is published as a table is, so `latest.json` names it and pruning spares it."""
INDEX = "index.json"
CONFIG = "backbone.toml"


def store_backbone(local: Path, run_folder: StorePath) -> None:
    """Copies the model's folder and its index from this machine into the run."""
    for file in (*(local / BACKBONE).iterdir(), local / INDEX):
        with (run_folder / file.relative_to(local).as_posix()).writing() as stream:
            stream.write(file.read_bytes())


def write_config(folder: StorePath, run_folder: StorePath, held_out: dict[str, Any]) -> None:
    """Writes `backbone.toml` into the run's folder or one above it. This one write switches model and index at once.

    It sets the whole prompt, since an earlier `--config` may describe another backbone. Paths in an object store are
    absolute, as the file must be copied out of it to be used.
    """

    def location(name: str) -> str:
        uri = (run_folder / name).uri
        return uri.removeprefix(f"{folder.uri}/") if folder.is_local else uri

    prompt = {"prompt": "{history}", "separator": "", "suffix": "", "softmax": "vocabulary"}
    backbone = {"path": location(BACKBONE), "semantic_ids": location(INDEX), **prompt, **held_out}
    (folder / CONFIG).write_text(tomli_w.dumps({"backbone": backbone}))
