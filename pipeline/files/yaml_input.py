"""YAML 1.2, in which 1e-3 is a number, within limits."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from symnets.pipeline.errors import UserError

MAX_DEPTH, MAX_CHARACTERS = 30, 2_000_000  # with every alias written out


def _check(text: bytes | str) -> None:
    """From the parser's events, before anything is built of them."""
    anchors: dict[str | None, tuple[int, int]] = {}  # each one's characters and depth
    unclosed: list[list[Any]] = []  # each one's anchor, the characters before it, and its depth
    total = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        where, size, depth = f"line {event.start_mark.line + 1}", 0, 0
        if isinstance(event, CollectionStartEvent):
            unclosed.append([event.anchor, total, 0])
            size = 1
        elif isinstance(event, CollectionEndEvent):
            anchor, before, within = unclosed.pop()
            anchors[anchor] = total - before, (depth := within + 1)
        elif isinstance(event, ScalarEvent):
            anchors[event.anchor] = (size := len(event.value) + 1), 0
        elif isinstance(event, AliasEvent):
            if any(event.anchor == anchor for anchor, _, _ in unclosed):
                raise UserError(f"{where}: the alias *{event.anchor} lies within itself")
            size, depth = anchors.get(event.anchor, (0, 0))
        total += size
        if len(unclosed) + depth > MAX_DEPTH:
            raise UserError(f"{where}: it is nested deeper than the limit of {MAX_DEPTH}")
        if total > MAX_CHARACTERS:
            raise UserError(
                f"{where}: aliases expand beyond the limit of {MAX_CHARACTERS:,} characters"
            )
        if unclosed:
            unclosed[-1][2] = max(unclosed[-1][2], depth)


def parse(text: bytes | str) -> Any:
    try:
        _check(text)
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        raise UserError(f"line {error.problem_mark.line + 1}: {error.problem}") from None
    except (YAMLError, ValueError, TypeError, KeyError) as error:  # as for a date that is none
        raise UserError(" ".join(str(error).split())[:300]) from None
