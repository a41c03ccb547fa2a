"""A store as an asset, refreshed every night and whenever its documents change.

Runs need RAY_API_SERVER_ADDRESS and RAY_AUTH_TOKEN. The sensor needs to list the bucket.
"""

import hashlib
import os
from typing import Any

import boto3
import dagster as dg

import lorakiln

SOURCE = "s3://YOUR_BUCKET/docs"
STORE = "s3://YOUR_BUCKET/kiln"
CONFIG: dict[str, Any] = {}
GATE = 0.2
"""The share of their probes that the adapters must answer. Keep it well below the store's own."""
RETRY_SECONDS = 300
SENSOR_SECONDS = 60

_UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


@dg.asset
def lorakiln_store(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """Its data version is the snapshot, so a run that finds no change makes nothing stale."""
    try:
        report = lorakiln.submit(
            SOURCE,
            STORE,
            CONFIG,
            address=os.environ.get("RAY_API_SERVER_ADDRESS", ""),
            job_key=context.run.run_id,
            preset="gpu-teacher",
            gate=GATE,
            deadline="6h",
        )
    except lorakiln.LorakilnError as error:
        if error.exit_status == 75:
            raise dg.RetryRequested(max_retries=3, seconds_to_wait=RETRY_SECONDS) from error
        raise dg.Failure(f"exit {error.exit_status}: {error}", allow_retries=False) from error
    if report.stale:
        message = f"{report.stale} stale documents: see `lorakiln status`"
        raise dg.Failure(message, allow_retries=False)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(str(report.snapshot)),
        metadata={
            "dagster/uri": STORE,
            "snapshot": report.snapshot,
            "committed": report.committed,
            "trained": report.passages.trained,
            "unbaked": report.passages.unbaked,
            "problems": len(report.problems),
            "probe_recall": report.probe_recall,
        },
    )


refresh = dg.define_asset_job(
    "lorakiln_refresh",
    [lorakiln_store],
    # An instance that retries whole runs would otherwise retry exit 2 and 3.
    run_tags={"dagster/retry_on_asset_or_op_failure": "false"},
)

# It makes up for a failed run, and keeps `status --max-age` quiet when no document changes.
nightly = dg.ScheduleDefinition(
    job=refresh, cron_schedule="0 2 * * *", default_status=dg.DefaultScheduleStatus.RUNNING
)


@dg.sensor(
    job=refresh,
    minimum_interval_seconds=SENSOR_SECONDS,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def documents_changed(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
    if context.instance.get_runs_count(dg.RunsFilter(job_name=refresh.name, statuses=_UNFINISHED)):
        return dg.SkipReason("a refresh is under way")
    if (listing := listing_digest()) == context.cursor:
        return dg.SkipReason("no document has changed")
    # No run key: undoing an edit brings an earlier digest back, and must start a run too.
    return dg.SensorResult([dg.RunRequest()], cursor=listing)


def listing_digest() -> str:
    bucket, _, folder = SOURCE.removeprefix("s3://").rstrip("/").partition("/")
    pages = boto3.client("s3").get_paginator("list_objects_v2")
    digest = hashlib.sha256()
    for page in pages.paginate(Bucket=bucket, Prefix=folder and f"{folder}/"):
        for entry in page.get("Contents", []):
            digest.update(f"{entry['Key']}\0{entry['ETag']}\0".encode())
    return digest.hexdigest()


defs = dg.Definitions(
    assets=[lorakiln_store], jobs=[refresh], schedules=[nightly], sensors=[documents_changed]
)
