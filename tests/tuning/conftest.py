import pytest

from support.training import flash_dataset


@pytest.fixture(scope="session")
def flashing(tmp_path_factory):
    return flash_dataset(tmp_path_factory.mktemp("flashing"))
