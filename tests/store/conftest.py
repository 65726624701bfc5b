import uuid

import pytest
from azure.storage.blob import ContainerClient

from harness import servers
from support.mocks import ACCOUNT, KEY


@pytest.fixture
def tls(dataset, certificate):
    dataset.use_tls(certificate)


@pytest.fixture(scope="session")
def azurite():
    with servers.azurite(ACCOUNT, KEY) as endpoint:
        yield endpoint


@pytest.fixture
def container(azurite):
    credential = {"account_name": ACCOUNT, "account_key": KEY}
    with ContainerClient(azurite, uuid.uuid4().hex, credential, use_env_settings=False) as client:
        client.create_container()
        client.where = {"source": f"az://{client.container_name}/v3", "endpoint": azurite}
        yield client
