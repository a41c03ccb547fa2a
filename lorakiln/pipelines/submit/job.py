"""Runs a bake as a job on a Ray cluster, and waits for its report."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter

from lorakiln.objects.access import shared_variables
from lorakiln.pipelines.openlineage import job_variables
from lorakiln.pipelines.options import BakeOptions, called_with
from lorakiln.pipelines.submit.client import Job, JobsClient, UnknownJobError
from lorakiln.pipelines.submit.command import bake_command
from lorakiln.pipelines.submit.logs import JobLog
from lorakiln.schemas import errors
from lorakiln.schemas.keys import digest
from lorakiln.schemas.results import BakeReport

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
OUTAGE_SECONDS = 300
STOP_SECONDS = 30

Reply = TypeVar("Reply")


@dataclass(frozen=True, kw_only=True)
class SubmitOptions(BakeOptions):
    address: str
    job_key: str | None = None
    log_format: str | None = None


@called_with(SubmitOptions)
def submit(options: SubmitOptions) -> BakeReport:
    """Runs `bake`, with its arguments, on the cluster whose dashboard is at `address`.

    If the same bake is running there, it attaches to that. With a `job_key`, such as a DAG run's
    id, it does so only for the same key, and also takes that key's finished report.
    Interrupting it stops the job.
    """
    api, job_key = JobsClient(options.address), options.job_key
    command = bake_command(options, options.log_format)
    environment = shared_variables() | {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
    family = f"lorakiln-{digest(command, environment, job_key)[:20]}-"
    earlier = {
        int(job.submission_id.removeprefix(family)): job
        for job in api.jobs()
        if job.submission_id and job.submission_id.startswith(family)
    }
    last = earlier.get(number := max(earlier, default=0))
    attach = last and (not last.has_ended or (job_key is not None and last.status == "SUCCEEDED"))
    id = f"{family}{number if attach else number + 1}"
    try:
        log.warning("%s the job %s", "attaching to" if attach else "starting", id)
        if not attach:
            # A retry has another parent run, and must still find its job.
            api.start(id, command, environment | job_variables())
        job, result = _follow(api, id, options.progress)
    except errors.LorakilnError:
        raise
    except BaseException:  # Ctrl-C, or what an orchestrator raises to stop its task
        _stop(api, id)
        raise
    return _report(job, result)


def _follow(api: JobsClient, id: str, progress: bool) -> tuple[Job, Any]:
    """Waits for the job to end, and returns it with the result that it printed."""
    job_log = JobLog(api, id, progress)
    with job_log:
        while not (job := _with_retries(lambda: api.job(id))).has_ended:
            time.sleep(POLL_SECONDS)
    return job, job_log.finish(_with_retries(lambda: api.logs(id)))


def _with_retries(ask: Callable[[], Reply]) -> Reply:
    end = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return ask()
        except errors.UnavailableError as error:
            if isinstance(error, UnknownJobError):
                raise
            if time.monotonic() > end:
                raise errors.UnavailableError(
                    f"{error}; submit again to attach to the job"
                ) from error
            time.sleep(5 * POLL_SECONDS)


def _stop(api: JobsClient, id: str) -> None:
    end = time.monotonic() + STOP_SECONDS + 10
    try:
        api.stop(id)
        while not api.job(id).has_ended and time.monotonic() < end:
            time.sleep(POLL_SECONDS / 4)
    except UnknownJobError:
        pass
    except errors.LorakilnError as error:
        log.error("the job %s may still be running: %s", id, error)


def _report(job: Job, result: Any) -> BakeReport:
    name = f"the job {job.submission_id}"
    if job.status == "STOPPED":
        raise errors.RefusedError(f"{name} was stopped on the cluster; its finished work is kept")
    if result and "snapshot" not in result:  # a report with stale documents has an error too
        raise errors.error_of(**result["error"])
    if result:
        return TypeAdapter(BakeReport).validate_python(result)
    last = (job.message or "").strip().rpartition("\n")[2][:300]
    if job.driver_exit_code == 127 or "No module named" in last:
        raise errors.ConfigError(f"{name} can't start, as the cluster lacks lorakiln: {last}")
    raise errors.UnavailableError(
        f"{name} ended without a report, and its finished work is kept: {last}"
    )
