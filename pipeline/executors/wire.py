"""What passes between `submit` and its job.

The Jobs API gives back nothing but a job's log. So each finished trial is written there, in lines
that carry a checksum, and a reader can take them up again at any time, from any machine.
With a store by URL, the job puts the trial there, and writes only its key.
"""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from symnets.pipeline.study.plan import Plan
from symnets.pipeline.trials.spec import Outcome

ASSIGNMENT, PART = "assignment.msgpack", "symnets_data_{:04}"
_MARK = "symnets-record "
_LINE = 16_000  # characters; Ray streams a log in pieces of about this size


@dataclass(frozen=True)
class Assignment:
    """`known` has enough of the trials that are stored at home to choose winners with."""

    plan: Plan
    execution: str  # JSON
    known: dict[str, Outcome]
    parts: int
    array_bytes: int  # of the parts; any more are the models' files
    store: str  # the head's folder
    url: str | None  # of a store that takes that one's place, and that `submit` reads too


@dataclass(frozen=True)
class Message:
    """A finished trial, or else text to show, or the `error` that ended the job."""

    key: str = ""
    outcome: Outcome | None = None
    text: str = ""
    error: str = ""


def _checksum(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:24]


def lines(message: Message) -> Iterator[str]:
    body = base64.b64encode(msgspec.msgpack.encode(message)).decode()
    checksum = _checksum(body)
    for start in range(0, len(body), _LINE):
        yield f"\n{_MARK}{checksum} {start} {len(body)} {body[start : start + _LINE]}\n"


class Reader:
    """Takes a log in any pieces. Other output, and records that it damaged, are passed over."""

    def __init__(self) -> None:
        self._rest, self._pieces = "", list[str]()

    def feed(self, text: str) -> Iterator[Message]:
        *whole, self._rest = (self._rest + text).split("\n")
        for line in whole:
            fields = line.removeprefix(_MARK).split(" ")
            if (
                not line.startswith(_MARK)
                or len(fields) != 4
                or not "".join(fields[1:3]).isdecimal()
            ):
                continue
            checksum, start, length, piece = fields
            self._pieces = [*([] if start == "0" else self._pieces), piece]
            if int(start) + len(piece) == int(length):
                body, self._pieces = "".join(self._pieces), []
                if _checksum(body) == checksum:
                    yield msgspec.msgpack.decode(base64.b64decode(body), type=Message)
