import pytest

from pipeline.compile.builder import Builder, Tools
from pipeline.compile.candidates import Candidates
from pipeline.model.library import read_library
from pipeline.model.space import Defaults
from pipeline.project import layout
from pipeline.project.recipe import Recipe
from pipeline.store.folder import Folder
from pipeline.system.files import Scratch

LARGEST_GROUP = 12


@pytest.fixture
def candidates(cold, monkeypatch):
    """Loads those of the one op in `cold`."""

    def load():
        library = read_library()
        tools = Tools("", Folder(cold / "cache", 1 << 30), Scratch(layout.TEMPORARY), LARGEST_GROUP)
        (op,) = library.ops
        return Candidates(Builder(tools, Recipe.of(library)), op, Defaults(op).with_targets())

    monkeypatch.chdir(cold.root)
    return load
