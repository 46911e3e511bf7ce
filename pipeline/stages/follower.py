"""Start `publish --follow` beside a search, so that W&B can neither slow it nor fail it."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from symnets.pipeline.study.definition import Study


def start_follower(study: Study, params: Path) -> None:
    """It has the lowest priority and a log of its own, and no one waits for it."""
    name, folder = study.layout.study, study.layout.wandb
    command = [sys.executable, "-m", "symnets", "publish", name, "--params", str(params)]
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
        with (folder / f"follow-{name}.log").open("w") as log:
            follower = subprocess.Popen(
                [*command, "--follow", "--search", str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        os.setpriority(os.PRIO_PROCESS, follower.pid, 19)
