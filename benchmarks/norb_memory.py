"""Time and peak memory of preparing NORB, on blank files of its full size."""

import gzip
import resource
import struct
import tempfile
import time
from pathlib import Path

from symnets.pipeline.catalogue import DATASETS
from symnets.pipeline.data import prepared
from symnets.pipeline.data.norb import read_norb
from symnets.pipeline.params import Dataset


def main() -> None:
    info = DATASETS["norb"]
    with tempfile.TemporaryDirectory() as scratch:
        images, labels = Path(scratch, "dat.gz"), Path(scratch, "cat.gz")
        with gzip.open(images, "wb", compresslevel=1) as file:
            file.write(struct.pack("<6i", 0x1E3D4C55, 4, info.train, 2, 108, 108))
            for _ in range(info.train):
                file.write(bytes(2 * 108 * 108))
        header = struct.pack("<5i", 0x1E3D4C54, 1, info.train, 1, 1)
        labels.write_bytes(gzip.compress(header + bytes(4 * info.train)))
        start = time.perf_counter()
        splits = read_norb([images, labels] * 4, info)
        prepared.write(Path(scratch, "arrays"), splits, Dataset(name="norb"), info)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    print(f"{time.perf_counter() - start:.0f} s, {peak / 1e9:.2f} GB at the peak")


if __name__ == "__main__":
    main()
