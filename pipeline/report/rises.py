"""Sizes at which a learning curve goes the wrong way, as it does where training failed."""

import numpy as np

from symnets.pipeline.report.scores import TAIL, Scores

_LEAST = 1.05  # times the earlier error; a smaller rise is no matter, however clear
_GROSS, _GROSS_POINTS = 1.5, 0.05  # a rise of both needs no test, which one diverged seed defeats


def rises(scores: Scores, model: str) -> dict[int, int]:
    """From each point that is clearly worse than the best at a smaller size, to that best one."""
    scores, curve, found = scores.counted(), scores.curve(model), {}
    for place, point in enumerate(curve[1:], 1):
        best = curve[scores.errors[curve[:place]].argmin()]
        error, before = scores.errors[[point, best]]
        if error > _LEAST * before:
            margin = scores.margin(np.array([point, best]), np.array([1.0, -1]), TAIL / len(curve))
            gross = error > max(_GROSS * before, before + _GROSS_POINTS)
            if gross or error - before > margin:
                found[int(point)] = int(best)
    return found
