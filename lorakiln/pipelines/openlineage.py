"""Tells OpenLineage of a bake, if its client's variables are set. No failure here fails a bake."""

import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from queue import SimpleQueue
from typing import Any

from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.sources import full_name
from lorakiln.objects.access import without_secrets
from lorakiln.pipelines.options import BakeOptions
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.runs import stale_failure

log = logging.getLogger(__name__)

WAIT_SECONDS = 3.0
"""A bake that has ended waits no longer than this for the collector."""
_PRODUCER = "urn:lorakiln"
_TRANSPORT = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")
_SHARED = ("URL", "ENDPOINT", "NAMESPACE", "PARENT_ID", "ROOT_PARENT_ID", "CONTEXT", "DISABLED")


@dataclass
class Datasets:
    """Holds what a bake has read and written so far, each by its full name."""

    store: str
    inputs: dict[str, str | None] = field(default_factory=dict)
    """Has the version of each that is a Delta or Iceberg table."""
    report: BakeReport | None = None

    def add_inputs(self, tables: list[SourceFile], pairs: str | None) -> None:
        """Adds what only a scan knows: the tables, and the file of pairs that the store names."""
        self.inputs |= {pairs: None} if pairs else {}
        for table in tables:
            number = table.version.number if table.version else None
            self.inputs[f"{table.folder}/{table.name}"] = number


@contextmanager
def run_events(options: BakeOptions) -> Iterator[Datasets]:
    """Emits START, and then COMPLETE, FAIL or ABORT as the block ends."""
    files = filter(None, [*options.locations, options.pairs, options.augmentations])
    datasets = Datasets(full_name(options.store), dict.fromkeys(map(full_name, files)))
    if options.dry_run or not _is_configured():
        yield datasets
        return
    sender = _Sender()
    sender.send("START", datasets)
    try:
        yield datasets
    except Exception as error:
        is_ours = isinstance(error, LorakilnError)  # another's message may quote anything
        sender.send("FAIL", datasets, str(error) if is_ours else type(error).__name__)
        raise
    except BaseException:
        sender.send("ABORT", datasets)
        raise
    else:
        if stale := datasets.report and datasets.report.stale:
            sender.send("FAIL", datasets, stale_failure(stale).message)
        else:
            sender.send("COMPLETE", datasets)
    finally:
        sender.close()


def job_variables() -> dict[str, str]:
    """Returns the variables for a submitted job. Anyone on the cluster sees them, so no secret."""
    given = {name: value for name, value in os.environ.items() if value}
    shared = {name: given[name] for name in map("OPENLINEAGE_{}".format, _SHARED) if name in given}
    if {"@", "?"} & set(shared.get("OPENLINEAGE_URL", "")):
        del shared["OPENLINEAGE_URL"]
    private = (name for name in given.keys() - shared.keys() if name.startswith("OPENLINEAGE_"))
    if _is_configured() and (names := ", ".join(sorted(private))):
        log.warning("not sent to the cluster, whose head needs its own: %s", names)
    return shared


def _is_configured() -> bool:
    is_disabled = os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true"
    return not is_disabled and any(v for n, v in os.environ.items() if n.startswith(_TRANSPORT))


class _Sender:
    """Sends one run's events in order, from a thread that the process doesn't wait for."""

    def __init__(self) -> None:
        from openlineage.client.uuid import generate_new_uuid  # `submit` imports this module

        self._run_id, self._facets = str(generate_new_uuid()), _parent_facet()
        self._events: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._emit, name="lorakiln-lineage", daemon=True)
        self._thread.start()

    def send(self, state: str, datasets: Datasets, error: str | None = None) -> None:
        with _warning_of_failure():
            self._events.put(_event(state, self._run_id, self._facets, datasets, error))

    def close(self) -> None:
        self._events.put(None)
        self._thread.join(WAIT_SECONDS)
        if self._thread.is_alive():
            log.warning("OpenLineage's collector doesn't answer, and may miss this bake")

    def _emit(self) -> None:
        from openlineage.client import OpenLineageClient

        with _warning_of_failure():
            client = OpenLineageClient()
            while event := self._events.get():
                with _warning_of_failure():
                    client.emit(event)
            client.close(WAIT_SECONDS)


@contextmanager
def _warning_of_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whose message may quote the URL or the key
        status = getattr(getattr(error, "response", None), "status_code", None)
        log.warning(
            "an OpenLineage event was not sent (%s); check the collector and OPENLINEAGE_*",
            f"HTTP {status}" if status else type(error).__name__,
        )


def _event(
    state: str, run_id: str, facets: dict[str, Any], datasets: Datasets, error: str | None
) -> Any:
    from openlineage.client import event_v2 as spec
    from openlineage.client import facet_v2 as facet

    def dataset(kind: Any, uri: str, number: object) -> Any:
        stamp = facet.dataset_version_dataset.DatasetVersionDatasetFacet(
            str(number), producer=_PRODUCER
        )
        return kind(*_namespace_and_name(uri), facets={"version": stamp} if number else {})

    facets = dict(facets)
    with suppress(PackageNotFoundError):
        facets["processing_engine"] = facet.processing_engine_run.ProcessingEngineRunFacet(
            version("lorakiln"), "lorakiln", producer=_PRODUCER
        )
    if error:
        message = without_secrets(error).encode(errors="backslashreplace").decode()
        facets["errorMessage"] = facet.error_message_run.ErrorMessageRunFacet(
            message, "python", producer=_PRODUCER
        )
    kind = facet.job_type_job.JobTypeJobFacet("BATCH", "LORAKILN", "JOB", producer=_PRODUCER)
    namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "default"
    snapshot = datasets.report.snapshot if datasets.report else None
    return spec.RunEvent(
        eventType=spec.RunState(state),
        eventTime=datetime.now(UTC).isoformat(),
        producer=_PRODUCER,
        run=spec.Run(run_id, facets),
        job=spec.Job(namespace, f"lorakiln.bake:{datasets.store}", {"jobType": kind}),
        inputs=[dataset(spec.InputDataset, *each) for each in datasets.inputs.items()],
        outputs=[dataset(spec.OutputDataset, datasets.store, snapshot)],
    )


def _namespace_and_name(uri: str) -> tuple[str, str]:
    """Names a dataset as OpenLineage's conventions do, so that other jobs' lineage joins ours."""
    scheme, is_uri, rest = uri.partition("://")
    host, _, path = rest.partition("/")
    return (f"{scheme}://{host}", path or "/") if is_uri else ("file", uri)


def _parent_facet() -> dict[str, Any]:
    """Reads the orchestrator's run from the variables that OpenLineage's dbt wrapper reads."""
    from openlineage.client.facet_v2 import parent_run as spec

    try:
        if context := os.environ.get("OPENLINEAGE_CONTEXT"):
            given = json.loads(context)["parent"]
            parent, root = (
                [each["job"]["namespace"], each["job"]["name"], each["run"]["runId"]]
                for each in (given, given.get("root") or given)
            )
        elif id := os.environ.get("OPENLINEAGE_PARENT_ID"):
            root_id = os.environ.get("OPENLINEAGE_ROOT_PARENT_ID") or id
            parent, root = id.rsplit("/", 2), root_id.rsplit("/", 2)
        else:
            return {}
        top = spec.Root(spec.RootRun(root[2]), spec.RootJob(root[0], root[1]))
        run, job = spec.Run(parent[2]), spec.Job(parent[0], parent[1])
        return {"parent": spec.ParentRunFacet(run, job, top, producer=_PRODUCER)}
    except (ValueError, LookupError, TypeError, AttributeError):
        log.warning(
            "OpenLineage's parent run is left out: OPENLINEAGE_PARENT_ID must be "
            "NAMESPACE/JOB/UUID, and OPENLINEAGE_CONTEXT JSON with a parent's run and job"
        )
        return {}
