import math
from dataclasses import replace

import pytest

from advbias.notebook.data import splits
from advbias.papers import loo
from advbias.papers.loo import published

TABLES = [f"Table {k}" for k in (2, 10, 11, 12)]
PAPERS = {"width": 64, "stages": 4, "blocks": 2, "epochs": 100, "batch_size": 128, "attack_steps": 20}
PAPERS |= {"train_size": 50_000, "test_size": 10_000, "test_attack_steps": 100, "seeds": [0, 1, 2]}


@pytest.fixture
def images(monkeypatch):
    """As in one of the project's notebooks, unedited, with no data to load."""
    described = {"origin": "Images", "official": True, "size": 50_000}
    monkeypatch.setattr(published, "is_as_shipped", lambda: True)
    monkeypatch.setattr(splits, "redrawn_images", lambda: described)
    return described


def study(**parameters):
    return loo.studies({"dataset": "cifar10"} | PAPERS | parameters)[0]


@pytest.mark.parametrize(
    ("dataset", "eps", "table", "robust"),
    [
        ("cifar10", 4 / 255, "Table 2", 76.1),
        ("cifar100", 4 / 255, "Table 10", 32.83),
        ("cifar10", 8 / 255, "Table 11", 51.86),
        ("cifar100", 8 / 255, "Table 12", 23.42),
    ],
)
def test_each_of_the_papers_settings_has_its_own_table(images, dataset, eps, table, robust):
    setting = study(dataset=dataset, eps=eps)
    assert setting.items(*TABLES) == [table] and setting.published("robust", *TABLES)["benign/adversarial"] == robust
    assert setting.items(*TABLES, stand_in=False) == [table]
    assert setting.caption("attack").endswith("This is the paper's scale.")


@pytest.mark.parametrize("change", [{"eps": 6 / 255}, {"eps": 0.0157}, {"clean_update": False}])
def test_another_radius_or_scheme_is_no_item_has_no_published_values_and_files_of_its_own(images, change):
    other = study(**change)
    assert other.items(*TABLES) == [] and math.isnan(other.published("robust", *TABLES)["benign/adversarial"])
    assert other.name != study().name == "cifar10_eps4of255"


def test_unverified_images_are_no_item_and_are_not_called_the_data_set(images):
    images |= {"origin": "Unverified files", "official": False}
    assert study().items(*TABLES) == [] and str(study()) == "Unverified files, ε = 4/255"


def test_digits_stand_in_for_every_item_but_never_beside_published_values(images):
    for setting in (study(dataset="mnist"), study(dataset="mnist", eps=4 / 255)):
        assert setting.items(*TABLES) == TABLES and not setting.published("robust", *TABLES)
        assert setting.items(*TABLES, stand_in=False) == []


def test_a_caption_says_what_was_used_and_only_what_the_paper_has_otherwise(images):
    digits = replace(study(dataset="mnist", pooling=2, width=8), seeds=(0,), train_size=64)
    ours, papers = digits.caption("attack", shows=["Table 2", "Table 10"]).split(" The paper has ")
    assert ours.startswith("Stand-in for Table 2 (reconstruction), Table 10. Images (subset)")
    assert "64 training images of 14×14 pixels; ResNet-18 of width 8" in ours and ours.endswith("seed 0.")
    assert papers == "CIFAR; 50,000 training images of 32×32 pixels; ResNet-18 of width 64; 3 seeds."


def test_the_caption_of_benign_training_names_no_attack_in_training(images):
    digits = study(dataset="mnist", pooling=2, width=8)
    assert "in training" in digits.caption("attack")
    benign = digits.caption("attack", attacked=False)
    assert "in training" not in benign and "test images" in benign
