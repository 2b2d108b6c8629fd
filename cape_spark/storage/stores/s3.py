"""S3, and stores that speak its protocol. Spark's security settings are honoured or refused, never dropped."""

import json
import os
import re
import time
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from cape_spark.errors import InputError
from cape_spark.storage.stores.store import ObjectStore

_PREFIX = "fs.s3a."
_OLD_NAMES = {
    "server-side-encryption-algorithm": "encryption.algorithm",
    "server-side-encryption.key": "encryption.key",
}
_ENCRYPTIONS = {"AES256": "AES256", "SSE-KMS": "aws:kms", "DSSE-KMS": "aws:kms:dsse"}
_BEYOND_PYTHON = ("requester.pays.enabled", "accesspoint.arn", "delegation.token.binding", "access.grants.enabled")
_STANDARD_PROVIDERS = re.compile(r"org\.apache\.hadoop\.|com\.amazonaws\.|software\.amazon\.")
_RENEWAL_SECONDS = 900  # an assumed role's keys last four times as long


@dataclass(frozen=True, repr=False)
class S3(ObjectStore):
    bucket: str
    options: tuple[tuple[str, str], ...]
    """The `fs.s3a.` settings that hold for this bucket, without that prefix."""

    @staticmethod
    def of(bucket: str, hadoop: Mapping[str, str]) -> "S3":
        options = _emrfs_options(hadoop)
        for prefix in (_PREFIX, f"{_PREFIX}bucket.{bucket}."):
            given = {key.removeprefix(prefix): text.strip() for key, text in hadoop.items() if key.startswith(prefix)}
            options |= {new: given[old] for old, new in _OLD_NAMES.items() if given.get(old)}
            options |= {name: text for name, text in given.items() if text and not name.startswith("bucket.")}
        if name := _first_unsupported(options):
            raise InputError(
                f"Python reads and writes the bucket {bucket} itself, and cannot honour {_PREFIX}{name}. If only other "
                f"buckets need that, set it for each of them, as {_PREFIX}bucket.NAME.{name}."
            )
        return (_S3WithHeaders if _upload_headers(options) else S3)(bucket, tuple(options.items()))

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._connection.filesystem

    @property
    def _connection(self) -> "_Connection":
        return _connect(self, int(time.monotonic() // _RENEWAL_SECONDS))


class _S3WithHeaders(S3):
    """Arrow cannot ask for encryption, and leaves bare folder markers when it deletes, so boto3 does both."""

    def put(self, path: str, content: pa.Buffer) -> None:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        headers = _upload_headers(dict(self.options))
        try:
            self._connection.client.upload_fileobj(pa.BufferReader(content), self.bucket, _key(path), headers)
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise OSError(f"Cannot write {path}: {error}") from error

    def delete_file(self, path: str) -> None:
        self._connection.client.delete_object(Bucket=self.bucket, Key=_key(path))

    def delete_folder(self, folder: str) -> None:
        client = self._connection.client
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=f"{_key(folder)}/"):
            keys = [{"Key": found["Key"]} for found in page.get("Contents", [])]
            if keys and (errors := client.delete_objects(Bucket=self.bucket, Delete={"Objects": keys}).get("Errors")):
                raise OSError(f"Cannot delete {self.bucket}/{errors[0]['Key']}: {errors[0]['Message']}")


class _Connection:
    def __init__(self, bucket: str, options: Mapping[str, str]) -> None:
        self._options = options
        self._scheme = "http" if options.get("connection.ssl.enabled", "").lower() == "false" else "https"
        self._virtual_hosts = options.get("path.style.access", "").lower() != "true"
        endpoint = options.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL_S3", os.environ.get("AWS_ENDPOINT_URL"))
        # Spark names AWS's central endpoint if it is given none, and then follows each bucket to its region.
        self._endpoint = None if re.fullmatch(r"(https://)?s3\.amazonaws\.com/?", endpoint or "") else endpoint
        self._region = options.get("endpoint.region") or (
            _region_in(self._endpoint) if self._endpoint else fs.resolve_s3_region(bucket)
        )
        self._keys = [options.get(name) for name in ("access.key", "secret.key", "session.token")]
        if "assumed.role.arn" in options:
            self._keys = self._assume_role()
        providers = options.get("aws.credentials.provider", "").split(",")
        anonymous = providers[0].strip().endswith("AnonymousAWSCredentialsProvider")
        access_key, secret_key, session_token = [None] * 3 if anonymous else self._keys
        self.filesystem = fs.S3FileSystem(
            access_key=access_key,
            secret_key=secret_key,
            session_token=session_token,
            anonymous=anonymous,
            region=self._region,
            endpoint_override=self._endpoint,
            scheme=self._scheme,
            force_virtual_addressing=self._virtual_hosts,
            allow_delayed_open=True,  # a small file takes one request, not three
        )
        self.client: Any = self._boto("s3", self._endpoint, self._region) if _upload_headers(options) else None

    def _assume_role(self) -> list[str | None]:
        from botocore.exceptions import ClientError

        def option(name: str) -> str | None:
            return self._options.get(f"assumed.role.{name}")

        request = {
            "RoleArn": option("arn"),
            "RoleSessionName": option("session.name") or "cape",
            "ExternalId": option("external.id"),
            "Policy": option("policy"),
        }
        sts = self._boto("sts", option("sts.endpoint"), option("sts.endpoint.region") or self._region)
        try:
            keys = sts.assume_role(**{name: value for name, value in request.items() if value})["Credentials"]
        except ClientError as error:
            raise OSError(f"Cannot assume the role in {_PREFIX}assumed.role.arn: {error}") from error
        return [keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]]

    def _boto(self, service: str, endpoint: str | None, region: str | None) -> Any:
        from boto3 import Session
        from botocore.config import Config

        config = Config(
            s3={"addressing_style": "virtual" if self._virtual_hosts else "path"},
            request_checksum_calculation="when_required",  # not every store that speaks S3 takes the newer checksums
        )
        url = f"{self._scheme}://{endpoint}" if endpoint and "://" not in endpoint else endpoint
        return Session(*self._keys, region).client(service, endpoint_url=url, config=config)


@lru_cache(maxsize=16)
def _connect(store: S3, _period: int) -> _Connection:
    return _Connection(store.bucket, dict(store.options))


def _key(path: str) -> str:
    return path.partition("/")[2]


def _region_in(endpoint: str) -> str | None:
    found = re.search(r"[.-]([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:vpce\.)?amazonaws\.com", endpoint)
    return found[1] if found else None


def _emrfs_options(hadoop: Mapping[str, str]) -> dict[str, str]:
    """EMR's own connector names the same things differently."""
    key = hadoop.get("fs.s3.serverSideEncryption.kms.keyId", "")
    options = {"acl.default": hadoop.get("fs.s3.canned.acl", "")}
    if hadoop.get("fs.s3.enableServerSideEncryption") == "true":
        options |= {"encryption.algorithm": "SSE-KMS" if key else "AES256", "encryption.key": key}
    if hadoop.get("fs.s3.cse.enabled") == "true":
        options["encryption.algorithm"] = "CSE-KMS"
    return {name: text for name, text in options.items() if text}


def _first_unsupported(options: Mapping[str, str]) -> str | None:
    if options.get("encryption.algorithm", "AES256").upper() not in _ENCRYPTIONS:
        return f"encryption.algorithm={options['encryption.algorithm']}"
    if (providers := options.get("aws.credentials.provider")) and not _STANDARD_PROVIDERS.search(providers):
        return "aws.credentials.provider"
    return next((name for name in _BEYOND_PYTHON if options.get(name, "false").lower() != "false"), None)


def _upload_headers(options: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    if algorithm := _ENCRYPTIONS.get(options.get("encryption.algorithm", "").upper()):
        headers["ServerSideEncryption"] = algorithm
        if algorithm != "AES256" and (key := options.get("encryption.key")):
            headers["SSEKMSKeyId"] = key
        if algorithm != "AES256" and (context := options.get("encryption.context")):
            pairs = {key.strip(): value.strip() for key, value in (pair.split("=", 1) for pair in context.split(","))}
            headers["SSEKMSEncryptionContext"] = b64encode(json.dumps(pairs).encode()).decode()
    if acl := options.get("acl.default"):
        headers["ACL"] = re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", acl).lower()  # from BucketOwnerFullControl
    return headers
