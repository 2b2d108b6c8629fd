"""Azure Data Lake Storage and Blob Storage."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from cape_spark.errors import InputError
from cape_spark.storage.stores.store import Store


@dataclass(frozen=True, repr=False)
class Azure(Store):
    """Opening a blob for writing empties it at once, so it is written as a draft, as on a disk."""

    arguments: tuple[tuple[str, str], ...]

    @staticmethod
    def of(host: str, secure: bool, hadoop: Mapping[str, str]) -> "Azure":
        def option(name: str) -> str:
            return hadoop.get(f"fs.azure.{name}.{host}") or hadoop.get(f"fs.azure.{name}", "")

        for name in ("encryption.encoded.client-provided-key", "encryption.context.provider.type"):
            if option(name):
                raise InputError(
                    f"Python cannot use the key in fs.azure.{name}, and will not write without it. "
                    "Give the storage account a customer-managed key instead."
                )
        account, _, domain = host.partition(".")
        cloud, endpoint = domain.partition(".")[2], option("abfs.endpoint")
        scheme = "http" if not secure and option("always.use.https") == "false" else "https"
        arguments = {"account_name": account}
        for service in ("blob", "dfs"):
            arguments[f"{service}_storage_authority"] = endpoint or f".{service}.{cloud}"
            arguments[f"{service}_storage_scheme"] = scheme
        match option("account.auth.type"):
            case "SAS":
                arguments["sas_token"] = (token := option("sas.fixed.token")) and f"?{token.removeprefix('?')}"
            case "OAuth":
                arguments["client_id"] = option("account.oauth2.client.id")
                if secret := option("account.oauth2.client.secret"):
                    tenant = urlsplit(option("account.oauth2.client.endpoint")).path.strip("/").partition("/")[0]
                    arguments |= {"client_secret": secret, "tenant_id": tenant}
            case _:
                arguments["account_key"] = option("account.key")
        return Azure(tuple((key, value) for key, value in arguments.items() if value))

    @property
    def filesystem(self) -> fs.FileSystem:
        return _connect(self)

    def make_folder(self, folder: str) -> None:
        """A blob's name makes its folders. Arrow would also make a container that was only misspelled."""

    def replace(self, draft: str, path: str) -> None:
        try:
            super().replace(draft, path)
        except pa.ArrowNotImplementedError:  # only an account with a hierarchical namespace can rename
            self.filesystem.copy_file(draft, path)
            self.delete_file(draft)


@cache
def _connect(store: Azure) -> fs.FileSystem:
    return fs.AzureFileSystem(**dict(store.arguments))
