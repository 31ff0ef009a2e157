import pytest


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty project, as the working folder."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder
