"""OpenAI's Batch API: upload the requests, wait for up to a day, and collect the answers."""

from __future__ import annotations

import json
import math
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import openai
from filelock import FileLock, Timeout

from graphicl_utils.errors import ModelError
from graphicl_utils.files import home
from graphicl_utils.llm.base import Failure, Outcome, Reply, Request

from .errors import Declined
from .jobs import Job
from .session import MALFORMED, Session

PATH = "/v1/chat/completions"
MOST_REQUESTS, MOST_BYTES = 50_000, 200_000_000
"""The service's limits on one file."""
HELD = 1_000_000_000
"""About the most characters of prompts kept in memory. More are taken as batches end."""
PAUSE = 30.0
"""Seconds between looks at the batches."""


class Batches:
    """One run's batches, given the digest of the `model`'s identity. A prompt in any record is not sent."""

    def __init__(self, session: Session, model: str, patience: int) -> None:
        self.session, self.endpoint, self.model, self.patience = session, session.endpoint, model, patience
        self.folder = home() / "runs" / "batches" / model[:16]
        self.wanted: dict[str, Request] = {}
        self.jobs: list[Job] = []
        self.tried = False
        self.room = math.inf
        """The bytes that may be queued at once. The account's cap on queued tokens shows only by refusals."""

    def run(self, requests: Iterable[Request]) -> Iterator[list[Outcome]]:
        waiting, troubles = iter(requests), 0
        if not self._take(waiting):
            return
        try:
            lock = FileLock(self.folder / "lock").acquire(blocking=False)
        except Timeout:
            raise ModelError(
                "Another run is waiting for this model's batches. Let it end, or interrupt it: its batches go on."
            ) from None
        with lock:
            self.jobs = [Job.read(path) for path in self.folder.glob("[!.]*.json")]
            while self.wanted:
                try:
                    for job in self._awaited():
                        yield from self._collect(job)
                    self._submit()
                    troubles = 0
                except openai.APIError as error:
                    troubles += 1
                    self._bear(error, troubles)
                if self._take(waiting):
                    time.sleep(PAUSE)

    def _take(self, waiting: Iterator[Request]) -> bool:
        held = sum(request.size for request in self.wanted.values())
        while held < HELD and (request := next(waiting, None)):
            self.wanted[request.key(self.model)] = request
            held += request.size
        return bool(self.wanted)

    def _awaited(self) -> list[Job]:
        return [job for job in self.jobs if not job.prompts.isdisjoint(self.wanted)]

    def _bear(self, error: Any, troubles: int) -> None:
        """Stop the run, unless this is the sort of error that passes, as when a laptop wakes."""
        if getattr(error, "status_code", 0) in (404, 405, 501):
            raise ModelError(
                f"{self.endpoint.url} has no Batch API, or does not know a batch noted in {self.folder}.\n"
                "Use the key that submitted it. Deleting its record means paying for its prompts again."
            ) from None
        failure = self.session.failure(error)
        if isinstance(failure, Declined) or troubles >= self.patience:
            raise ModelError(
                f"{failure.reason}\nThe batches already submitted go on: run again to collect them."
            )

    def _submit(self) -> None:
        """Send the prompts that are in no batch, as far as the queue has room."""
        placed = set().union(*(job.prompts for job in self.jobs))
        unsent = [key for key in self.wanted if key not in placed]
        if unsent and not self.tried:
            # A few words at the full price show what the model refuses, which a batch would take hours to.
            sample = self.wanted[unsent[0]]
            self.session.ask(replace(sample, messages=[{**m, "content": "Say OK."} for m in sample.messages]))
            self.tried = True
        while unsent and (lines := self._pack(unsent)):
            name, data = f"graphicl-{uuid.uuid4().hex}", b"".join(lines)
            file = self.endpoint.client.files.create(file=(f"{name}.jsonl", data), purpose="batch").id
            prompts, unsent = set(unsent[: len(lines)]), unsent[len(lines) :]
            job = Job(self.folder / f"{name}.json", file, len(data), sorted(self.session.refused), prompts)
            job.save()
            self.jobs.append(job)
            # If only the answer were lost, the SDK's retry would make a second batch of the same file.
            once = self.endpoint.client.with_options(max_retries=0)
            job.batch = once.batches.create(input_file_id=file, endpoint=PATH, completion_window="24h").id
            job.save()
            print(
                f"Submitted {len(lines):,} prompts as {job.batch}, with {len(unsent):,} still to send. "
                "You may interrupt: running again collects it.",
                file=sys.stderr,
            )

    def _pack(self, keys: list[str]) -> list[bytes]:
        """Return the lines of the next file: at least one, unless other batches fill the queue."""
        queued, lines = sum(job.size for job in self._awaited()), list[bytes]()
        left = min(MOST_BYTES, self.room - queued)
        for key in keys[:MOST_REQUESTS]:
            body = self.session.body(self.wanted[key], self.session.refused)
            line = json.dumps({"custom_id": key, "method": "POST", "url": PATH, "body": body}) + "\n"
            left -= len(line)
            if left < 0 and (lines or queued):
                break
            lines.append(line.encode())
        return lines

    def _collect(self, job: Job) -> Iterator[list[Outcome]]:
        """Yield what this run wants of a batch, if it has ended. The rest stays on record for another run."""
        if job.batch is None and not self._find(job):
            return
        batch = self.endpoint.client.batches.retrieve(job.batch)
        self.session.reached = True
        if batch.status == "failed" and not batch.output_file_id:
            self._turned_down(job, (batch.errors and batch.errors.data) or [])
        elif batch.status in ("completed", "expired", "cancelled", "failed"):
            lost = Failure(f"{batch.id} ended as {batch.status}, and holds no answer to this prompt.")
            found: dict[str, Reply | Failure] = {key: lost for key in self.wanted if key in job.prompts}
            for file in filter(None, (batch.error_file_id, batch.output_file_id)):
                found |= {key: outcome for key, outcome in self._read(file, job) if key in found}
            yield [(self.wanted.pop(key), outcome) for key, outcome in found.items()]
            job.forget(found)

    def _find(self, job: Job) -> bool:
        """Settle whether a batch was made of a file, when the run that uploaded it never heard."""
        made = self.endpoint.client.batches.list(limit=100)
        job.batch = next((batch.id for batch in made if batch.input_file_id == job.file), None)
        if job.batch:
            job.save()
        else:
            # Another project's key sees neither the batch nor the file, and stops here.
            self.endpoint.client.files.retrieve(job.file)
            job.forget(job.prompts)
            self.endpoint.client.files.delete(job.file)  # A late request must not make a batch of it.
        return bool(job.batch)

    def _turned_down(self, job: Job, errors: list[Any]) -> None:
        """Forget a batch that was never started or billed. If the queue was full, queue less from now on."""
        count = len(job.prompts)
        job.forget(job.prompts)
        queued = sum(other.size for other in self._awaited())
        if not any(error.code == "token_limit_exceeded" for error in errors) or (count == 1 and not queued):
            said = self.endpoint.redact(" ".join(str(error.message) for error in errors))
            raise ModelError(f"{job.batch} was turned down ({said}). Mend that, then run again.")
        self.room = min(self.room, max(queued, job.size // 2))

    def _read(self, file: str, job: Job) -> Iterator[tuple[str, Reply | Failure]]:
        try:
            lines = self.endpoint.client.files.content(file).content.splitlines()
        except openai.NotFoundError:
            return  # The service keeps results for 30 days.
        for line in lines:
            with suppress(*MALFORMED):
                row = json.loads(line)
                key, answer = row["custom_id"], row["response"]
                try:
                    request = self.wanted[key]
                    yield key, self.session.read(request, answer["status_code"], answer["body"], job.refused)
                except ModelError as error:  # The lines after this one are paid for.
                    yield key, Failure(str(error))
