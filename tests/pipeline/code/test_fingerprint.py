import ast
import hashlib
import shutil

import pytest

from symnets.models import MODELS
from symnets.own.home import SOURCE
from symnets.pipeline.code import revisions
from symnets.pipeline.code.essence import essence
from symnets.pipeline.code.fingerprint import code_digest
from symnets.pipeline.code.record import built_in

BOTH = {"convnet", "affine-symnet"}


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("symnets/models/head.py", "gain=4", "gain=3", BOTH),
        ("symnets/sampling/warp.py", "/ 255", "/ 256", BOTH),
        ("symnets/pipeline/data/splits.py", '"stable"', '"heapsort"', BOTH),
        ("symnets/alignment/simd.py", "WIDTH = 16", "WIDTH = 32", {"affine-symnet"}),
        ("symnets/models/head.py", "gain=4)", "\n  gain = 4,\n)  # a remark", set()),
        ("symnets/models/head.py", "A layer of sigmoid units", "Hidden units", set()),
        ("symnets/checks.py", "must be finite and at least {minimum}", "is too small", set()),
        ("symnets/pipeline/study/scheduler.py", "ATTEMPTS = 3", "ATTEMPTS = 4", set()),
        ("symnets/models/pictures.py", "dpi=90", "dpi=100", set()),
        ("symnets/models/__init__.py", "MODELS = {", "MODELS = {'new': {1: 'a:b'},", set()),
    ],
)
def test_an_edit_makes_only_the_models_that_run_it_stale(tmp_path, file, old, new, stale):
    shutil.copytree(SOURCE / "symnets", tmp_path / "symnets", ignore=lambda *_: ["__pycache__"])
    text = (tmp_path / file).read_text()
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new))
    for model in BOTH:
        edited, now = built_in(MODELS[model][1], tmp_path), built_in(MODELS[model][1])
        assert {edited.digest, *edited.former}.isdisjoint({now.digest, *now.former}) == (
            model in stale
        )


def test_the_revisions_are_recorded():
    """After an edit, run `make same-numbers`, or `new-numbers` if the numbers changed."""
    recorded = {module: each["code"] for module, each in revisions.recorded().items()}
    assert revisions.TRAINING in recorded
    assert recorded == {module: code_digest(module) for module in recorded}


SAMPLE = b'''
class A: pass
def f(x, *a, k=1, **o):
    """Words."""
    if x < 0:
        message = f"bad {x}"
        raise ValueError(message)
    assert x, "zero"
    warnings.warn("slow")
    print(f"step {advance()}")
    return f"{x!r:>{k}} {o['a']:.2f}" "'" f"{x=}", [(y, z) for y, z in a], u"\\u00e9", 1.0
'''


def test_the_essence_is_the_same_under_every_python():
    """This digest came out under 3.11, 3.12 and 3.13."""
    assert (
        hashlib.sha256(essence(ast.parse(SAMPLE)).encode()).hexdigest()[:16] == "56f6b9da4011d750"
    )


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        *((word, b"other", True) for word in (b"Words", b"bad {x}", b"zero", b"slow", b"step")),
        (b"x < 0", b"x < 1", False),
        (b"advance", b"retreat", False),
        (b".2f", b".3f", False),
        (b"1.0", b"1", False),
        (b"assert x,", b"assert message,", False),
    ],
)
def test_only_wording_is_left_out_of_it(old, new, same):
    assert (essence(ast.parse(SAMPLE.replace(old, new))) == essence(ast.parse(SAMPLE))) == same
