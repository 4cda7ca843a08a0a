import pytest

from advbias.nets.loop import Loop
from advbias.notebook import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def batches(monkeypatch):
    """The number of each batch that is trained on."""
    seen, run = [], Loop.run

    def watched(*args):
        for now in run(*args):
            seen.append(now.done)
            yield now

    monkeypatch.setattr(Loop, "run", watched)
    return seen
