"""What Tune itself sees of a search."""

import json

import pytest
from pandas.testing import assert_frame_equal

# It runs in the driver, and notes what Tune holds of each trial that ends.
WATCH = """
import json, sys
if "symnets.pipeline.executors.driver" in sys.orig_argv:
    from symnets.pipeline.executors import tune

    def noted(self, trial, cause, end=tune._Relay._end):
        config = {{k: v for k, v in trial.config.items() if k != tune._TASK}}
        result = {{k: trial.last_result[k] for k in ("score", "val_error", "pid")}}
        with open({log!r}, "a") as log:
            print(json.dumps(config | result), file=log)
        end(self, trial, cause)

    tune._Relay._end = noted
"""


@pytest.mark.slow
def test_its_trials_have_the_real_configurations_and_scores_and_keep_their_workers(project):
    project.edit("lr: [0.1, 0.2]", "lr: {log: [0.01, 1]}")
    project.edit("control_points: [4]", "control_points: [4], iterations: 0")
    project.edit("seeds: 2", "seeds: 2\n    search: {method: halving, trials: 15}")
    project.run("search", "tiny")
    table = project.table()
    (hooks := project.root.with_name("hooks")).mkdir()
    (hooks / "sitecustomize.py").write_text(WATCH.format(log=str(hooks / "log")))
    project.edit("{executor: serial}", "{store: other, workers: 2}")
    project.finish("symnets", "search", "tiny", PYTHONPATH=str(hooks))
    assert_frame_equal(project.table(), table, check_exact=True)

    seen = list(map(json.loads, (hooks / "log").read_text().splitlines()))
    scores = {(t.get("n_train"), t.get("lr"), t["score"]) for t in seen if t.get("filters") == 3}
    searched = table.query("model == 'convnet' and wave != 'final'")
    assert set(searched.wave) == {"grid", "stopped"}
    for row in searched.itertuples():
        assert (row.n_train, json.loads(row.config)["lr"], row.val_error) in scores
    assert len({each["pid"] for each in seen}) <= 2
