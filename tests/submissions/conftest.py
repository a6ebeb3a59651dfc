import pytest

from datasets_build.schema.manifest import TaskType
from datasets_build.storage.writer import write_dataset
from tests.toy_data import make_multi_choice_draft, write_toy_dataset
from tests.toy_entries import Repository


@pytest.fixture(scope="session")
def toy_benchmarks(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    write_toy_dataset(data, rows=30)
    for shape in TaskType:
        write_toy_dataset(data, shape, name=shape.value)
    write_dataset(make_multi_choice_draft(data / ".wide", TaskType.CHOOSE_CAPTION), data)
    return data


@pytest.fixture
def repository(tmp_path, toy_benchmarks):
    return Repository(tmp_path / "clone", toy_benchmarks)
