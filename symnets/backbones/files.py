"""The files of a backbone's directory, as transformers and timm save them."""

import json
from pathlib import Path

CONFIG, IMAGE_PROCESSOR, PROCESSOR = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
)
_WEIGHTS, _WEIGHTS_INDEX = "model*.safetensors", "model.safetensors.index.json"
PATTERNS = (CONFIG, IMAGE_PROCESSOR, PROCESSOR, _WEIGHTS, _WEIGHTS_INDEX)


def list_files(directory: Path) -> list[Path]:
    """Return the files that define the backbone, or none unless it has a configuration and
    weights."""
    if not (directory / CONFIG).is_file() or not any(directory.glob(_WEIGHTS)):
        return []
    return sorted(file for pattern in PATTERNS for file in directory.glob(pattern))


def has_processor(directory: Path) -> bool:
    return (directory / IMAGE_PROCESSOR).is_file() or (directory / PROCESSOR).is_file()


def states_preprocessing(directory: Path) -> bool:
    """Return whether it has a processor, or timm's configuration, which includes the
    preprocessing."""
    config = directory / CONFIG
    return has_processor(directory) or (
        config.is_file() and b'"pretrained_cfg"' in config.read_bytes()
    )


def has_all_shards(directory: Path) -> bool:
    if not (index := directory / _WEIGHTS_INDEX).is_file():
        return not any(directory.glob("model-*-of-*.safetensors"))
    shards = set(json.loads(index.read_bytes()).get("weight_map", {}).values())
    return all((directory / shard).is_file() for shard in shards)
