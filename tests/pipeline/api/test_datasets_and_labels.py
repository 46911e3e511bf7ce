"""torch and Hugging Face data sets, and labels as Python programs have them."""

import weakref

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, random_split

import symnets
from symnets.images.decoding import decode
from symnets.pipeline.api.images import source
from symnets.pipeline.data.own.preparation import prepare
from symnets.pipeline.errors import UserError

IMAGES = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
NAMES = ["30", "4", "100"]  # numbers, so that an index could pass for a name
EXPECTED = [NAMES[index % 3] for index in range(12)]


class Indexed(Dataset):
    """It has the attributes of torchvision's `ImageFolder`."""

    def __init__(self, names=NAMES, target_transform=None):
        self.class_to_idx = {name: index for index, name in enumerate(names)}
        self.target_transform = target_transform

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        label = self.class_to_idx[EXPECTED[index]]
        transform = self.target_transform or int
        return Image.fromarray(IMAGES[index]), transform(label)


class Wrapper(Dataset):
    def __init__(self, base, map_label=int):
        self.base, self.map_label = base, map_label

    def __len__(self):
        return len(self.base)

    def __getitem__(self, index):
        image, label = self.base[index]
        return image, self.map_label(label)


class Stream(IterableDataset):
    classes = NAMES

    def __iter__(self):
        return (Indexed()[index] for index in range(len(IMAGES)))


def make_hub_dataset(image_key="image", label_key="label", labels=(0, 1, 2) * 4, **columns):
    images = list(map(Image.fromarray, IMAGES))
    dataset = datasets.Dataset.from_dict({image_key: images, label_key: labels, **columns})
    return dataset.cast_column(label_key, datasets.ClassLabel(names=NAMES))


DATASETS = {
    "nested subsets": lambda: Subset(Subset(Indexed(), range(11, -1, -1)), [0, 3, 4, 7]),
    "random_split": lambda: random_split(Indexed(), [7, 5])[0],
    "two vocabularies": lambda: ConcatDataset([Indexed(), Subset(Indexed(NAMES[::-1]), [2, 3])]),
    "target_transform": lambda: Indexed(target_transform=lambda label: (label + 1) % 3),
    "tensor labels": lambda: Indexed(target_transform=torch.tensor),
    "a user's wrapper": lambda: Wrapper(Subset(Indexed(), [5, 1, 0])),
    "iterable": Stream,
    "Hugging Face": make_hub_dataset,
    "other columns": lambda: make_hub_dataset("img", "fine_label"),
    "typed columns": lambda: make_hub_dataset("micrograph", "grade"),
    "shuffled and cut": lambda: make_hub_dataset().shuffle(0).select(range(5)),
    "torch format": lambda: Subset(make_hub_dataset().with_format("torch"), [7, 2]),
    "streaming": lambda: make_hub_dataset().to_iterable_dataset(),
    "undecoded": lambda: make_hub_dataset().cast_column("image", datasets.Image(decode=False)),
}


@pytest.mark.parametrize("name", DATASETS)
def test_each_image_gets_its_data_sets_own_class_name(name):
    listing = source(DATASETS[name]())
    indices = [
        IMAGES.tolist().index(decode(image).pixels[..., 0].tolist()) for image in listing.images
    ]
    assert listing.labels == [EXPECTED[index] for index in indices]


def test_labels_that_were_merged_do_not_take_the_old_names():
    for dataset in (Wrapper(Indexed(), bool), Indexed(target_transform=lambda k: min(k, 1))):
        assert not set(source(dataset).labels) & set(NAMES)


def test_a_hub_data_sets_unlabelled_images_groups_and_splits_are_read():
    dataset = make_hub_dataset(labels=[0, 1, -1] * 4, patient_id=np.arange(12) // 3)
    parts = {"train": dataset.select(range(9)), "test": dataset.select(range(9, 12))}
    listing = source(datasets.DatasetDict(parts))
    assert listing.labels == ["30", "4", ""] * 4
    assert listing.groups == [str(index // 3) for index in range(12)]
    assert listing.splits == ["train"] * 9 + ["test"] * 3


@pytest.mark.parametrize("is_iterable", [False, True])
def test_a_data_sets_images_are_not_all_held_at_once(is_iterable):
    alive, counts = weakref.WeakValueDictionary(), []

    class Generated(Dataset):
        def __len__(self):
            return 400

        def __getitem__(self, index):
            pixels = np.random.default_rng(index).integers(256, size=(8, 8), dtype=np.uint8)
            alive[len(counts)] = image = Image.fromarray(pixels)
            counts.append(len(alive))
            return image, index % 2

    items = (Generated()[index] for index in range(400)) if is_iterable else Generated()
    assert prepare(source(items), None, (0, 0.2))[1].train == 320
    assert max(counts) < 50


@pytest.mark.parametrize(
    "labels",
    [
        pd.DataFrame({"grade": ["a", "b", None] * 4}),
        pd.DataFrame({"site": range(12), "Label": ["a", "b", np.nan] * 4}),
        pd.get_dummies(pd.Series(["a", "b", None] * 4)),
        pd.array(["a", "b", pd.NA] * 4, "string"),
        pd.Categorical(["a", "b", None] * 4),
        np.array(["a", "b", np.nan] * 4),
    ],
)
def test_labels_in_any_container_are_the_same(labels):
    assert source(IMAGES, labels).labels == ["a", "b", ""] * 4


def test_a_frame_with_no_label_column_is_refused():
    with pytest.raises(UserError, match="pass the column that you mean"):
        source(IMAGES, pd.DataFrame({"a": range(12), "b": range(12)}))


def test_a_note_is_a_warning_at_the_callers_line():
    labels = ["Cat", *["cat"] * 5, *["dog"] * 6]
    with pytest.warns(UserWarning, match="'Cat' as 'cat'") as caught:
        symnets.suggest(torch.rand(14, 5), [*labels, None, None], count=1, progress=False)
    assert caught[0].filename == __file__
