import pytest

from advbias.papers import loo


@pytest.fixture(scope="session")
def sizes(tmp_path_factory):
    """Real digits of 7×7 pixels, in four batches, and the smallest network."""
    images = {"pooling": 4, "train_size": 64, "test_size": 16, "batch_size": 16, "kernel_size": 10}
    lengths = {"epochs": 2, "second_epochs": 1, "attack_steps": 2, "test_attack_steps": 3}
    return {**images, **lengths, "width": 4, "stages": 1, "store": tmp_path_factory.mktemp("store")}


@pytest.fixture(scope="session")
def tiny(sizes):
    return loo.studies(sizes)[0]
