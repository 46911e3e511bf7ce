import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests import hub_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# No test finds pretrained weights, or asks for them, unless it says where.
os.environ.update(HF_HUB_CACHE=str(Path(__file__).with_name("no-weights")), HF_HUB_OFFLINE="1")

# Triton reads this when it is first imported, which torch may do in any test.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides all that any test needs but a GPU, so there no other skip may pass."""
    report = yield
    skipped = report.skipped and os.environ.get("SYMNETS_TEST_ALL")
    if skipped and not any(word in report.longrepr[2] for word in ("GPU", "CUDA")):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright  # GPU machines run the tests without it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def outside_data():
    """The folder of published files that are not ours to ship."""
    if "SYMNETS_TEST_DATA" not in os.environ:
        pytest.skip("SYMNETS_TEST_DATA is not set")
    return Path(os.environ["SYMNETS_TEST_DATA"])


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """The folders of tiny networks with random weights, as transformers saves them."""
    import transformers as t

    small = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    vit = small | {"patch_size": 8, "image_size": 32, "initializer_range": 0.2}
    configs = {
        "dino": t.Dinov2Config(**vit),
        "vit": t.ViTConfig(**vit, intermediate_size=16),
        "resnet": t.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1]),
        "text": t.BertConfig(**small, intermediate_size=16, vocab_size=10),
    }
    folders = {name: str(tmp_path_factory.mktemp(name)) for name in configs}
    torch.manual_seed(0)
    for name, config in configs.items():
        t.AutoModel.from_config(config).save_pretrained(folders[name])
    return folders


@pytest.fixture
def hub(tmp_path):
    with hub_server.serve_hub(tmp_path / "hub") as running:
        yield running


@pytest.fixture
def example():
    """Run the first block of Python after some words of a page, and return its variables."""

    def run(page, words):
        text = (Path(__file__).parent.parent / page).read_text().partition(words)[2]
        variables = {}
        exec(text.split("```python\n")[1].split("```")[0], variables)
        return variables

    return run
