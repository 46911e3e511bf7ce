"""The few things that `submit` asks of Ray's Jobs API, with failures that name their cause."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import requests

from symnets.pipeline.errors import TOKEN_ADVICE, UserError
from symnets.pipeline.executors.environment import AUTH_MODE, without_proxy
from symnets.pipeline.files.remote import shown

_LOST = (OSError, RuntimeError, aiohttp.ClientError)
_POLL_SECONDS, _ANSWER_SECONDS = 5, 60


def _client(address: str) -> Any:
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        """Ray drops an upload that no job has claimed in ten minutes. Asking after it keeps it, so
        on a slow line the first parts are still there when the last arrives. Ray has no public
        call for that."""

        uploaded: Sequence[str] = ()

        def _upload_package_if_needed(self, *args: Any, **kwargs: Any) -> str:
            self.uploaded = [*self.uploaded, super()._upload_package_if_needed(*args, **kwargs)]
            for uri in self.uploaded:
                self._package_exists(uri)
            return self.uploaded[-1]

    for handler in logging.getLogger("ray").handlers:
        handler.setLevel(logging.WARNING)
    return Client(address)


class Jobs:
    """`shown` is the address without any password in it.

    Ray's client lets its environment override its arguments, so this settles that environment
    for the process. Ray reads some of it only once, and so is imported afterwards.
    """

    def __init__(self, address: str) -> None:
        parts = urlsplit(address)
        self.shown, self._password = shown(address), parts.password
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UserError("--address: must be the dashboard's URL, such as http://127.0.0.1:8265")
        os.environ.update(without_proxy(), RAY_API_SERVER_ADDRESS=address, RAY_ADDRESS=address)
        with self._naming_causes():
            answer = requests.get(f"{address.rstrip('/')}/api/version", timeout=_ANSWER_SECONDS)
        os.environ[AUTH_MODE] = "disabled" if answer.ok else "token"
        with self._asking():
            self._client = _client(address)

    @contextmanager
    def _naming_causes(self) -> Iterator[None]:
        try:
            yield
        except _LOST as error:
            cause = " ".join(str(error).split())[:500]
            cause = cause.replace(self._password, "***") if self._password else cause
            raise UserError(f"{self.shown}: {cause}") from None

    @contextmanager
    def _asking(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        with self._naming_causes():
            try:
                yield
            except AuthenticationError:
                raise UserError(f"{self.shown} needs a valid token; {TOKEN_ADVICE}") from None

    def running(self, search: str) -> str | None:
        """The job that is at work on this search, if there is one."""
        with self._asking():
            jobs = self._client.list_jobs()
        ours = (job for job in jobs if (job.metadata or {}).get("symnets") == search)
        return next((job.submission_id for job in ours if not job.status.is_terminal()), None)

    def submit(self, name: str, search: str, code: Path, parts: Sequence[Path]) -> str:
        with self._asking():
            job: str = self._client.submit_job(
                entrypoint="python -c 'from symnets.pipeline.executors.job import main; main()'",
                submission_id=name,
                runtime_env={"working_dir": str(code), "py_modules": list(map(str, parts))},
                metadata={"symnets": search},
            )
        return job

    def ending(self, job: str) -> str | None:
        """How the job ended, or `None` while it runs."""
        info = self._client.get_job_info(job)
        if not info.status.is_terminal():
            return None
        return f"{info.status.value.lower()}: {(info.message or '')[:1000]}"

    async def _tail(self, job: str, take: Callable[[str], None]) -> None:
        async def watch() -> None:
            """A line that dies in a laptop's sleep sends no word of it."""
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                await asyncio.to_thread(self._client.get_version)

        async def read() -> None:
            async for text in self._client.tail_job_logs(job):
                take(text)

        tasks = [asyncio.create_task(each()) for each in (read, watch)]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    def follow(self, job: str, reader: Callable[[], Callable[[str], None]], patience: float) -> str:
        """Pass the job's log to a new `reader` from its start, again after each lost connection.

        Gives its `ending`. It gives up after `patience` seconds with no answer.
        """
        lost_since = None
        while True:
            try:
                self.ending(job)
                lost_since = None
                asyncio.run(self._tail(job, reader()))
                if ending := self.ending(job):
                    return ending
            except _LOST:
                lost_since = lost_since or time.monotonic()
                if time.monotonic() - lost_since >= patience:
                    raise UserError(
                        f"{self.shown} stopped answering. What came home is stored; run `symnets "
                        "submit` again to reattach, or to run the rest"
                    ) from None
            time.sleep(1)

    def log(self, job: str) -> str:
        with self._asking():
            text: str = self._client.get_job_logs(job)
        return text
