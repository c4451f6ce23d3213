import pytest

from support.tables import write


@pytest.fixture
def load(cpu, tmp_path, monkeypatch):
    """Writes `content` to `name`, and any other `files`, and loads the first."""
    monkeypatch.chdir(tmp_path)

    def load(content, name="edges.csv", files=None, **options):
        for file, own in ({} if content is None else {name: content}).items():
            write(file, own)
        for file, own in (files or {}).items():
            write(file, own)
        return cpu.load_graph("loaded", name, **options)

    return load
