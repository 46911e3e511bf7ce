"""Missing labels, small classes, inferred groups, and paths that lack a part."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from symnets.pipeline.data.own.augmented_names import join_augmented_copies
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.data.own.preparation import prepare
from symnets.pipeline.data.own.source import list_source
from symnets.pipeline.errors import UserError

INDICES = np.arange(40)
IMAGES = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype=np.uint8)


@pytest.fixture
def write_listing(tmp_path):
    (tmp_path / "scans").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"scans/s.{index}.png")

    def write_columns(**columns):
        defaults = {"path": [f"scans/s.{index}.png" for index in INDICES], "label": INDICES % 2}
        table = pd.DataFrame({k: v for k, v in (defaults | columns).items() if v is not None})
        table.to_csv(tmp_path / "list.csv", index=False)
        return tmp_path / "list.csv"

    return write_columns


def prepare_source(path, **options):
    return prepare(list_source(path, **options), None, (0, 0.2))


@pytest.mark.parametrize("marker", ["NA", "N/A", "#N/A", "NaN", "NULL", "None", "?", "-"])
def test_a_marker_among_numbers_is_a_missing_label(write_listing, marker):
    _, info = prepare_source(write_listing(label=["0", "1", "1", marker] * 10))
    assert (info.classes, info.unlabelled) == (("0", "1"), 10)


@pytest.mark.parametrize("marker", ["NA", "None", "null"])
def test_a_marker_among_names_is_refused_until_it_is_escaped(write_listing, marker):
    with pytest.raises(UserError, match=f"leave their labels empty.*'{marker} with a leading"):
        prepare_source(write_listing(label=["EU", marker] * 20))
    assert prepare_source(write_listing(label=["EU", f"'{marker}"] * 20))[1].classes[1] == marker


@pytest.mark.parametrize("labels", [INDICES // 2, 100 + 7 * (INDICES // 2), INDICES % 25])
def test_whole_numbers_with_few_images_each_are_classes(write_listing, labels):
    listing = list_source(write_listing(label=labels))
    assert prepare(listing, None, (0, 0))[1].n_classes == len(set(labels))


def test_a_class_with_one_image_trains_and_is_named(write_listing):
    splits, info = prepare_source(write_listing(label=["rare", *["a", "b", "c"] * 13]))
    assert info.classes.index("rare") in splits.train.labels
    assert "leaves out class 'rare'" in " ".join(info.notes)


def test_a_validation_split_may_lack_a_class(write_listing):
    split = np.where(INDICES < 8, "val", np.where(INDICES < 16, "test", "train"))
    labels = np.where(INDICES < 8, INDICES % 2, INDICES % 3)
    assert prepare_source(write_listing(label=labels, split=split))[1].n_classes == 3


@pytest.mark.parametrize("title", ["slide", "case_id", "Lesion ID", "leaf_id", "StudyInstanceUID"])
def test_a_column_of_sampled_units_gives_the_groups(write_listing, title):
    path = write_listing(**{title: INDICES // 4})
    listing = list_source(path)
    assert pd.factorize(np.array(listing.groups))[0].tolist() == (INDICES // 4).tolist()
    assert f"the same {title} stay in one split" in " ".join(listing.notes)
    assert not list_source(path, group="none").groups


def test_any_other_column_whose_values_repeat_is_named(write_listing):
    listing = list_source(write_listing(petri_dish=INDICES // 4, weight=INDICES / 7))
    assert not listing.groups
    assert "the column petri_dish. If images" in " ".join(listing.notes)


def test_an_array_of_sampled_units_gives_the_groups(tmp_path):
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=INDICES % 2, slide=INDICES // 4)
    assert len(set(list_source(tmp_path / "a.npz").groups)) == 10


@pytest.mark.parametrize(("title", "form"), [("path", "scans/s.{}"), ("id", "s.{}")])
def test_a_path_may_lack_its_suffix_and_its_directory(write_listing, title, form):
    expected = list_source(write_listing()).images
    path = write_listing(**{"path": None} | {title: list(map(form.format, INDICES))})
    assert list_source(path).images == expected
    Image.fromarray(IMAGES[0]).save(path.with_name("scans") / "s.3.jpg")
    with pytest.raises(UserError, match=r"s\.3 could be .*add its suffix"):
        list_source(path)


@pytest.mark.parametrize(
    ("forms", "cluster_count"),
    [
        (["{}.png", "{}_rot30.png", "{}_aug_2_flipH.png", "{} - Copy.png"], 10),
        ([f"img{{}}_jpg.rf.{digit * 32}.png" for digit in "12ab"], 10),
        (["apple_rot_{}0.png", "apple_rot_{}1.png", "{}_north.png", "{}_south.png"], 40),
    ],
)
def test_augmented_copies_are_told_by_their_names(tmp_path, forms, cluster_count):
    for index, image in enumerate(IMAGES):
        (directory := tmp_path / str(index // 20)).mkdir(exist_ok=True)
        Image.fromarray(image).save(directory / forms[index % 4].format(index // 4))
    splits, _ = prepare(list_source(tmp_path), None, (0, 0))
    assert len(set(splits.clusters)) == cluster_count


def test_names_that_repeat_between_directories_do_not_join_them():
    items = ["train/1.png", "train/1_aug.png", "test/1.png"]
    listing = Listing(Path(), items, [], ["a"] * 3)
    assert join_augmented_copies(np.arange(3), listing).tolist() == [0, 0, 1]
