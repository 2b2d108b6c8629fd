"""Google Cloud Storage."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from pyarrow import fs

from cape_spark.errors import InputError
from cape_spark.storage.stores.store import ObjectStore


@dataclass(frozen=True, repr=False)
class Gcs(ObjectStore):
    endpoint: str
    anonymous: bool
    service_account: str | None

    @staticmethod
    def of(hadoop: Mapping[str, str]) -> "Gcs":
        if hadoop.get("fs.gs.encryption.key"):
            raise InputError(
                "Python cannot use the key in fs.gs.encryption.key, and will not write without it. "
                "Give the bucket a default Cloud KMS key instead."
            )
        return Gcs(
            hadoop.get("fs.gs.storage.root.url", ""),
            hadoop.get("fs.gs.auth.type") == "UNAUTHENTICATED",
            hadoop.get("fs.gs.auth.impersonation.service.account") or None,
        )

    @property
    def filesystem(self) -> fs.FileSystem:
        return _connect(self)

    def names(self, folder: str) -> set[str]:
        # Arrow's flat listing drops every folder that has no marker object.
        below = self.filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
        return {info.path.removeprefix(f"{folder}/").partition("/")[0] for info in below}


@cache
def _connect(store: Gcs) -> fs.FileSystem:
    endpoint = urlsplit(store.endpoint)
    return fs.GcsFileSystem(
        anonymous=store.anonymous,
        target_service_account=store.service_account,
        scheme=endpoint.scheme or None,
        endpoint_override=endpoint.netloc or None,
    )
