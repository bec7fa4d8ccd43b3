import pandas as pd
import pytest
import torch
from helpers import Around, clean_count, exactly_robust, linear_problem, save_folder, warned
from torch.utils import data
from torchvision import datasets, transforms

import faultlens

NETWORK, X, Y = linear_problem(shape=(3, 6, 6))
ITEMS, NAMES = data.TensorDataset(X, Y), ["zebra", "ant", "moth"]


class Shuffling(data.Sampler):
    def __iter__(self):
        return iter(torch.randperm(60)[:10].tolist())


@pytest.mark.parametrize(
    "drawn",
    [
        {"sampler": data.SubsetRandomSampler(range(50, 60))},
        {"sampler": list(range(50, 60)), "batch_size": 4, "drop_last": True},
        {"batch_sampler": [[59, 58], list(range(50, 58))]},
        {"sampler": data.WeightedRandomSampler([0] * 50 + [1] * 10, 100)},
    ],
)
def test_only_the_images_that_a_loader_draws_are_measured(drawn):
    run = faultlens.check(NETWORK, data.DataLoader(ITEMS, **drawn))
    assert run.table("images")["image"].tolist() == [f"test/{row}" for row in range(50, 60)]
    assert clean_count(run) == (10, 10)


def test_a_loader_that_cannot_be_followed_is_named():
    with pytest.raises(faultlens.UserError, match="sampler"):
        faultlens.check(NETWORK, data.DataLoader(ITEMS, sampler=Shuffling()))
    assert warned(faultlens.check(NETWORK, data.DataLoader(ITEMS, shuffle=True, collate_fn=list)), "collate_fn")


@pytest.mark.parametrize("factor", [1, 0.5])
def test_a_collate_function_is_doubted_only_if_it_changes_the_items(factor):
    def collate(items):
        x, y = data.default_collate(items)
        return {"pixel_values": x * factor, "labels": y}

    assert warned(faultlens.check(NETWORK, data.DataLoader(ITEMS, collate_fn=collate)), "collate_fn") == (factor != 1)


def test_an_image_folder_is_matched_by_class_name_as_its_folder_is(tmp_path):
    folder = datasets.ImageFolder(save_folder(tmp_path / "d", X, Y, NAMES), transforms.ToTensor())
    for given in (tmp_path / "d", folder, data.DataLoader(data.Subset(folder, range(60))), folder + folder):
        run = faultlens.check(NETWORK, given, classes=NAMES)
        assert run.summary["clean"]["count"] == run.summary["clean"]["total"] and not warned(run, "class")


def test_an_image_folder_of_numbers_keeps_its_own_indices_and_says_so(tmp_path):
    folder = datasets.ImageFolder(save_folder(tmp_path / "all", X, Y, ["1", "10", "2"]))
    run = faultlens.check(NETWORK, folder)
    assert clean_count(run) == (60, 60) and warned(run, "has the index")
    some = datasets.ImageFolder(save_folder(tmp_path / "some", X[Y > 0], Y[Y > 0]))
    assert clean_count(faultlens.check(NETWORK, some)) == (int((Y > 0).sum()),) * 2


def test_the_items_own_labels_come_before_stale_targets(tmp_path):
    folder = datasets.ImageFolder(save_folder(tmp_path / "d", X, Y))
    folder.samples = folder.samples[::-1]
    assert clean_count(faultlens.check(NETWORK, folder)) == (60, 60)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (None, 1 / 255)])
def test_a_normalised_dataset_is_undone_as_a_whole(mean, std):
    x = X.clone()
    x[:30] = (x[:30] * 100 + 150).round() / 255 if mean else x[:30].round() / 255  # these alone look like plain pixels
    y, network = NETWORK(x).argmax(1), Around(NETWORK, lambda given: given * std + (mean or 0))
    run = faultlens.generate(network, data.TensorDataset((x - (mean or 0)) / std, y), mean=mean, std=std, eps=0.0)
    seen = faultlens.check(network, data.TensorDataset((x - (mean or 0)) / std, y), mean=mean, std=std)
    rows = [int(name[5:]) for name in seen.table("samples")["image"]]
    assert torch.equal(torch.from_numpy(seen.pictures("samples")), (x[rows] * 255).round().byte())
    assert run.summary["clean"]["count"] == int(exactly_robust(NETWORK, x, y, 0).sum())


def test_an_item_outside_the_range_of_those_surveyed_is_refused(monkeypatch):
    monkeypatch.setattr("faultlens.core.inputs.data.datasets._SURVEYED", 2)
    x = X.clone()
    x[7] -= 0.5
    with pytest.raises(faultlens.UserError, match=r"Item 7 .* looks normalised"):
        faultlens.check(NETWORK, data.TensorDataset(x, Y), mean=0.5, std=0.5)


def test_joined_image_folders_that_number_their_classes_differently_are_matched_by_name(tmp_path):
    every = datasets.ImageFolder(save_folder(tmp_path / "every", X, Y, NAMES))
    some = datasets.ImageFolder(save_folder(tmp_path / "some", X[Y != 1], Y[Y != 1], NAMES))
    assert clean_count(faultlens.check(NETWORK, every + some, classes=NAMES)) == (60 + len(some),) * 2


def test_a_dataset_that_fails_is_named():
    with pytest.raises(faultlens.UserError, match="of type DataFrame, gives no item 0"):
        faultlens.check(NETWORK, pd.DataFrame({"file": ["a.png"]}))
