"""Each server starts when the first test asks for it."""

from collections.abc import Iterator

import pytest

import servers
from places import Azure, Gcs
from rig.emulator import Emulator


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Emulator]:
    with servers.minio(tmp_path_factory.mktemp("minio")) as running:
        yield running


@pytest.fixture(scope="session")
def azure(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Azure]:
    with servers.azurite(tmp_path_factory.mktemp("azurite")) as running:
        yield running


@pytest.fixture(scope="session")
def gcs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gcs]:
    with servers.fake_gcs(tmp_path_factory.mktemp("gcs")) as running:
        yield running
