"""Tell the user how a search is going."""

from pathlib import Path

from rich.console import Console

from symnets.backbones.files import IMAGE_PROCESSOR, states_preprocessing
from symnets.pipeline.notes import show_notes
from symnets.pipeline.results import FITTINGS, tried
from symnets.pipeline.study.plan import Plan, Row
from symnets.pipeline.study.progress import Progress
from symnets.pipeline.trials.spec import Outcome
from symnets.pipeline.waiting import Wait


def tell_of_models(plan: Plan, console: Console) -> None:
    """How each is fitted, and what a user's was given without asking: its recipe and its files."""
    recipes = plan.recipes
    local = {each for code in plan.codes for each in code.backbones if each.folder}
    for name in sorted(each.name for each in local if not states_preprocessing(Path(each.folder))):
        show_notes(
            console,
            [f"The backbone {name} has no {IMAGE_PROCESSOR}, so it gets ImageNet's normalisation."],
        )
    for model, grid in plan.configurations.items():
        ways = " or ".join(map(FITTINGS.__getitem__, plan.fittings[model]))
        console.print(f"{model} is {ways}. It sees {plan.sights[model]}.")
        if codes := {each.code for each in grid if each.code.home}:
            keys = "; ".join(f"{key} {tried(each)}" for key, each in recipes.get(model, {}).items())
            advice = "none. To train it by gradients instead, give the module `fit = None`"
            console.print(f"{model}'s recipe: {keys or advice}.")
            files = sorted({name for code in codes for name, _ in code.files})
            console.print(f"{model}'s files: {', '.join(files[:20])}{', ...' * (len(files) > 20)}.")
            if withheld := sorted({name for code in codes for name in code.withheld}):
                console.print(
                    f"{model} also reads {', '.join(withheld)}. That may be secret, so it is not "
                    "copied into a saved model or to a cluster."
                )


def crash_line(row: Row, cause: str) -> str:
    lines = cause.strip().splitlines() or [""]
    return f"crashed: {row}: {lines[-1 if cause.startswith('Traceback') else 0][:200]}"


class Display:
    """A bar in a terminal or a notebook, and a line a trial elsewhere. Close it afterwards."""

    def __init__(self, progress: Progress, console: Console) -> None:
        self.progress, self.console = progress, console
        self.ran, self._finals_announced = {False: 0, True: 0}, False
        self.wait = Wait("Training", console, "trial")
        self._announce(False)
        self._update()

    def close(self) -> None:
        self.wait.close()

    def say(self, line: str) -> None:
        self.wait.say(line)

    def _announce(self, final: bool) -> None:
        progress = self.progress
        wave = progress.finals.values() if final else (t.rows for t in progress.tuners.values())
        keys = {row.trial.key for rows in wave for row in rows}
        new = len(keys & progress.missing.keys()) + self.ran[final]
        counts = f"{len(keys) - new} stored, {new + progress.unasked} to run"
        self.say(f"{'final' if final else 'grid'}: {counts}")

    def _update(self) -> None:
        progress = self.progress
        if progress.plan.budgets or not self.wait.total:
            self.wait.total = progress.trials
        self.wait.done = len(progress.outcomes)
        if not self._finals_announced and len(progress.finals) == len(progress.plan.cells):
            self._finals_announced = True
            self._announce(True)

    def finished(self, row: Row, outcome: Outcome) -> None:
        self.ran[row.trial.final] += 1
        if outcome.diverged:
            self.say(f"diverged: {row}")
        elif not self.console.is_interactive:
            count = f"{len(self.progress.outcomes)}/{self.wait.total}"
            wave = "final" if row.trial.final else "grid"
            self.say(f"{count} {wave}: {row}, {outcome.seconds:.1f} s")
        finals = [
            self.progress.outcomes.get(r.trial.key) for r in self.progress.finals.get(row.cell, ())
        ]
        errors = [each.test_error for each in finals if each and each.test_error is not None]
        if row.trial.final and len(errors) == len(finals):
            start = f"{row.cell.model} with {row.cell.n_train:,} labels"
            note = f" At seed 0 it {finals[0].note}." if finals[0] and finals[0].note else ""
            self.say(f"{start}: {sum(errors) / len(errors):.1%} test error.{note}")
        self._update()

    def crashed(self, row: Row, cause: str) -> None:
        self.say(crash_line(row, cause))
