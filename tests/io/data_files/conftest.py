import pytest

from boltzkit.io.data_files import read


@pytest.fixture
def load(tmp_path):
    """Read text or bytes as a file of the given name."""

    def load(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return load
