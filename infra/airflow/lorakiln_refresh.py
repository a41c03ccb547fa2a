"""Refreshes a store every night, and whenever its documents' asset has an event.

The workers need RAY_API_SERVER_ADDRESS and RAY_AUTH_TOKEN, and no access to the bucket.
"""

import os
import signal
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import (
    Asset,
    AssetOrTimeSchedule,
    CronTriggerTimetable,
    dag,
    get_current_context,
    task,
)
from airflow.sdk.exceptions import AirflowFailException

import lorakiln

SOURCE = "s3://YOUR_BUCKET/docs"
STORE = "s3://YOUR_BUCKET/kiln"
CONFIG: dict[str, Any] = {}
GATE = 0.2
"""The share of their probes that the adapters must answer. Keep it well below the store's own."""
MOST_PROBLEMS = 10
RETRY_DELAY = timedelta(minutes=5)

documents = Asset(name="lorakiln_documents", uri=SOURCE)
store = Asset(name="lorakiln_store", uri=STORE)


def submit(dry_run: bool = False) -> lorakiln.BakeReport:
    """A retry attaches to the job of the try before it, or takes that job's report."""
    attempt = get_current_context()["ti"]
    # Airflow's own handler lets the task run on until it is killed, which would leave the job.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        report = lorakiln.submit(
            SOURCE,
            STORE,
            CONFIG,
            address=os.environ.get("RAY_API_SERVER_ADDRESS", ""),
            job_key=f"{attempt.dag_id}/{attempt.run_id}/{attempt.task_id}",
            preset="gpu-teacher",
            gate=GATE,
            deadline="6h",
            dry_run=dry_run,
        )
    except lorakiln.LorakilnError as error:
        if error.exit_status == 75:
            raise
        raise AirflowFailException(f"exit {error.exit_status}: {error}") from error
    if report.stale and not dry_run:
        raise AirflowFailException(f"{report.stale} stale documents: see `lorakiln status`")
    return report


@dag(
    schedule=AssetOrTimeSchedule(
        timetable=CronTriggerTimetable("0 2 * * *", timezone="UTC"), assets=documents
    ),
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={
        "retries": 3,
        "retry_delay": RETRY_DELAY,
        "execution_timeout": timedelta(hours=8),
    },
    doc_md=__doc__,
)
def lorakiln_refresh() -> None:
    @task.short_circuit
    def plan() -> bool:
        """Skips the other tasks if nothing has changed."""
        if not submit(dry_run=True).plan.up_to_date:
            return True
        # This starts no worker, and leaves the run report that `status --max-age` goes by.
        # It commits only if a document has changed since the dry run.
        return submit().committed

    @task(multiple_outputs=False)
    def bake() -> dict[str, Any]:
        """Below GATE it fails, and commits nothing: readers don't wait for the asset's event."""
        report = submit()
        return {
            "snapshot": report.snapshot,
            "probe_recall": report.probe_recall,
            "problems": len(report.problems),
            "documents": asdict(report.documents),
            "passages": asdict(report.passages),
        }

    @task(retries=0, multiple_outputs=False)
    def gate(summary: dict[str, Any]) -> dict[str, Any]:
        """Keeps a snapshot with many failed documents or passages from the DAGs downstream."""
        if summary["problems"] > MOST_PROBLEMS:
            raise AirflowFailException(
                f"snapshot {summary['snapshot']} has {summary['problems']} problems, which the "
                "bake's log names; fix them, or undo it with `lorakiln rollback`"
            )
        return summary

    @task(outlets=[store])
    def publish(summary: dict[str, Any]) -> None:
        get_current_context()["outlet_events"][store].extra = summary

    baked = bake()
    plan() >> baked
    publish(gate(baked))


lorakiln_refresh()
