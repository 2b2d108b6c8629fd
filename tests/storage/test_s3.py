"""Python honours the security settings that Spark was given for S3, or refuses."""

import json
import re
from base64 import b64decode
from threading import Thread

import pytest
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request
from werkzeug.serving import make_server

from cape_spark import InputError
from cape_spark.spark.session import path_for
from cape_spark.storage.paths import open_path
from tests.storage.emulators import SECRET, boto, given_to

ROLE = "arn:aws:iam::123456789012:role/writer"


@pytest.fixture(scope="module")
def server():
    """Moto's settings, and the requests that it has had."""
    moto, requests = DomainDispatcherApplication(create_backend_app), []

    def record(environ, respond):
        requests.append(Request(dict(environ), shallow=True))
        return moto(environ, respond)

    server = make_server("127.0.0.1", 0, record, threaded=True)
    Thread(target=server.serve_forever).start()
    try:
        hadoop = s3a({"endpoint": f"http://127.0.0.1:{server.port}", "access.key": "base", "secret.key": SECRET})
        hadoop |= s3a({"endpoint.region": "us-east-1", "path.style.access": "true"})
        boto("s3", hadoop).create_bucket(Bucket="vault")
        yield hadoop, requests
    finally:
        server.shutdown()


def s3a(options):
    return {f"fs.s3a.{name}": value for name, value in options.items()}


def use(server, settings):
    """The requests that writing, reading and deleting take."""
    hadoop, requests = server
    folder = open_path("s3a://vault/out", hadoop | settings)
    requests.clear()
    for name, size in (("small", 1), ("large", 11 << 20)):
        (folder / "in" / name).write_text("x" * size)
    assert (folder / "in/small").read().to_pybytes() == b"x"
    (folder / "in/small").delete()
    (folder / "in").delete()
    return requests


KMS = {"x-amz-server-side-encryption": "aws:kms", "x-amz-server-side-encryption-aws-kms-key-id": "mine"}


@pytest.mark.parametrize(
    ("settings", "headers"),
    [
        (s3a({"encryption.algorithm": "SSE-KMS", "encryption.key": "mine"}), KMS),
        (s3a({"server-side-encryption-algorithm": "SSE-KMS", "server-side-encryption.key": "mine"}), KMS),
        (
            s3a({"encryption.algorithm": "SSE-KMS", "encryption.key": "all", "bucket.other.encryption.key": "other"})
            | s3a({"bucket.vault.server-side-encryption.key": "mine"}),
            KMS,
        ),
        ({"fs.s3.enableServerSideEncryption": "true", "fs.s3.serverSideEncryption.kms.keyId": "mine"}, KMS),
        (s3a({"encryption.algorithm": "AES256"}), {"x-amz-server-side-encryption": "AES256"}),
        (s3a({"acl.default": "BucketOwnerFullControl"}), {"x-amz-acl": "bucket-owner-full-control"}),
    ],
)
def test_every_object_is_made_with_the_users_key_and_acl(server, settings, headers):
    making = [
        request
        for request in use(server, settings)
        if (request.method == "PUT" and "uploadId" not in request.args) or "uploads" in request.args
    ]
    assert [{name: request.headers.get(name) for name in headers} for request in making] == [headers] * 2


def test_the_encryption_context_is_sent(server):
    first = use(server, s3a({"encryption.algorithm": "SSE-KMS", "encryption.context": "team=shop, use=lists"}))[0]
    context = first.headers["x-amz-server-side-encryption-context"]
    assert json.loads(b64decode(context)) == {"team": "shop", "use": "lists"}


@pytest.mark.parametrize("more", [{}, {"encryption.algorithm": "AES256"}])
def test_the_base_key_only_assumes_the_role(server, more):
    role = {"assumed.role.arn": ROLE, "assumed.role.sts.endpoint": server[0]["fs.s3a.endpoint"]}
    signed = [request.headers["Authorization"] for request in use(server, s3a(role | more))]
    users = {re.search(r"Credential=(\w+)/\d+/[\w-]+/(\w+)", header).groups() for header in signed}
    assert {(key == "base", service) for key, service in users} == {(True, "sts"), (False, "s3")}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("encryption.algorithm", "SSE-C"),
        ("encryption.algorithm", "CSE-KMS"),
        ("requester.pays.enabled", "true"),
        ("accesspoint.arn", "arn:aws:s3:eu-west-1:123456789012:accesspoint/shop"),
        ("aws.credentials.provider", "com.example.VaultProvider"),
    ],
)
def test_what_python_cannot_honour_is_refused_for_that_bucket_alone(server, name, value):
    for key in (name, f"bucket.vault.{name}"):
        with pytest.raises(InputError, match=f"cannot honour fs.s3a.{name}"):
            open_path("s3a://vault/out", server[0] | s3a({key: value}))
    assert use(server, s3a({f"bucket.other.{name}": value}))


@pytest.mark.parametrize(
    ("options", "region", "virtual"),
    [
        ({}, "the-buckets", True),
        ({"endpoint": "s3.amazonaws.com"}, "the-buckets", True),
        ({"endpoint": "s3.eu-west-3.amazonaws.com"}, "eu-west-3", True),
        ({"endpoint": "bucket.vpce-0a-1b.s3.us-gov-west-1.vpce.amazonaws.com"}, "us-gov-west-1", True),
        ({"endpoint": "store.example", "endpoint.region": "given", "path.style.access": "true"}, "given", False),
    ],
)
def test_the_region_and_the_addressing_are_found_as_spark_finds_them(monkeypatch, options, region, virtual):
    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", lambda bucket: f"the-{bucket}")
    monkeypatch.setattr("pyarrow.fs.S3FileSystem", dict)  # so nothing connects
    asked = open_path("s3a://buckets/out", s3a(options)).filesystem
    assert (asked["region"], asked["force_virtual_addressing"]) == (region, virtual)


def test_a_key_in_a_hadoop_keystore_is_found(spark, server, tmp_path):
    hadoop, requests = server
    keystore = {"hadoop.security.credential.provider.path": f"jceks://file{tmp_path}/keys.jceks"}
    with given_to(spark, hadoop | keystore | s3a({"encryption.algorithm": "SSE-KMS"})):
        factory = spark._jvm.org.apache.hadoop.security.alias.CredentialProviderFactory
        provider = factory.getProviders(spark._jsparkSession.sessionState().newHadoopConf())[0]
        key = spark.sparkContext._gateway.new_array(spark._jvm.char, 4)
        key[:] = "mine"
        provider.createCredentialEntry("fs.s3a.encryption.key", key)
        provider.flush()
        path_for(spark, "s3a://vault/file").write_text("text")
    assert {name: requests[-1].headers.get(name) for name in KMS} == KMS
