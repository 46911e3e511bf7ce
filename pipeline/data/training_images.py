"""The record of a trial's images that is saved with its model."""

from functools import cached_property

import numpy as np

from symnets.images import statistics
from symnets.images.duplicates import find_duplicates
from symnets.images.fingerprints import RECORD, Fingerprints, make_thumbnails
from symnets.images.picture import Picture
from symnets.pipeline.data.splits import Split, Splits
from symnets.saved.description import TrainingImages


def _fingerprint_arrays(splits: list[Split]) -> Fingerprints:
    images = (image for split in splits for image in split.images)
    thumbnails = [make_thumbnails(Picture(np.moveaxis(image, 0, 2))) for image in images]
    return find_duplicates(
        thumbnails, np.concatenate([split.labels for split in splits])
    ).fingerprints


class ImageRecorder:
    """Published data sets, and arrays that were prepared in formats 1 to 3, have no fingerprints of
    their original images. Those of the arrays serve instead."""

    def __init__(self, data: Splits) -> None:
        self.data = data
        self._development_count = len(data.train.labels) + len(data.validation.labels)
        self._records: dict[tuple[int, int, int | None], TrainingImages] = {}

    @cached_property
    def _development_fingerprints(self) -> Fingerprints:
        if self.data.fingerprints is None:
            return _fingerprint_arrays([self.data.train, self.data.validation])
        return self.data.fingerprints.view(RECORD)[: self._development_count]

    def get_tested_fingerprints(self) -> Fingerprints:
        if self.data.folds is not None:
            return self._development_fingerprints
        if self.data.fingerprints is None:
            return _fingerprint_arrays([self.data.test])
        return self.data.fingerprints.view(RECORD)[self._development_count :]

    def record_trial(self, n_train: int, seed: int, fold: int | None) -> TrainingImages:
        """Return the record of the trial's training images and of the validation split."""
        if (key := (n_train, seed, fold)) not in self._records:
            data, items = self.data, self.data.list_training_items(*key)
            images = data.fold_images.get(fold or 0, [data.train.images])[0]
            bounds = statistics.find_bounds(images[items[: statistics.MAX_SAMPLE_SIZE]])
            used = np.r_[np.sort(items), len(data.train.labels) : self._development_count]
            self._records[key] = TrainingImages(
                bounds, True, self._development_fingerprints[used].tobytes()
            )
        return self._records[key]
