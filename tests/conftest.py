import os

import pytest
from hypothesis import settings as hypothesis_settings

from tests.spark.sessions import start_test_spark

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
# No cloud's client may ask a metadata service for credentials, here or in any process that a test starts.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,  # the search for credentials ends at a file that is named
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
for name in [name for name in os.environ if name.startswith("AWS_CONTAINER_")]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def _no_request_to_aws(monkeypatch):
    monkeypatch.setattr("pyarrow.fs.resolve_s3_region", lambda bucket: pytest.fail(f"{bucket} needs an endpoint"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    with start_test_spark(tmp_path_factory.mktemp("warehouse")) as session:
        yield session


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if "spark" in test.fixturenames:
            test.add_marker("spark")
