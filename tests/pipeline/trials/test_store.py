from symnets.pipeline.code.record import Code
from symnets.pipeline.trials.spec import Outcome, Trial
from symnets.pipeline.trials.store import Store

# As format 1 wrote it. Every later version must read this.
RECORD = """{"version": 1, "trial": {}, "outcome": {"diverged": false, "val_error": 0.25,
"best_epoch": 2, "epochs": [[2, 0.5, 0.25]], "parameters": 7, "seconds": 1.5, "machine": "any",
"test_error": 0.125, "mistakes": "gA==", "weights": null}}"""
TRIAL = Trial(
    Code("module:build", "c"), {"filters": 2}, {"lr": 0.1}, (1, 28, 28), 10, 100, 1, True, "d"
)


def test_a_record_of_format_1_is_found_and_read(tmp_path):
    path = tmp_path / "c9/c9cd0079b65a2a2f5b6de6575c48cb5b.json"
    path.parent.mkdir()
    path.write_text(RECORD)
    expected = Outcome(False, 0.25, 2, b"[[2, 0.5, 0.25]]", 7, 1.5, "any", 0.125, b"\x80")
    assert Store(tmp_path).get(TRIAL) == expected
