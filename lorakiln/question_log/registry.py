"""Lets a store remember its question logs, so that an erase finds them untold.

A store is data, and may be a copy or a stranger's. So a log that it names is used only if the store
is where it was, the log is on the same disk or in the same bucket, and the log names the store too.
"""

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from lorakiln.question_log.files import LogFiles
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.snapshot import KnownLog
from lorakiln.store.store import Store


def register(files: LogFiles, store: Store) -> bool:
    """Has each name the other, and says whether they do. It may lack the right to write either."""
    known = KnownLog(files.uri, digest(store.uri))
    with suppress(LorakilnError):
        if store.snapshots.highest() and files.exists():
            if not any(known in note for note in store.logs.read().values()):
                store.logs.put([known])
            files.name_store(known.store)
            return True
    return False


def remembered(store: Store) -> dict[str, LogFiles | None]:
    """Returns the logs that the store names, with None for one that can't be shown to be its."""
    logs: dict[str, LogFiles | None] = {}
    own = digest(store.uri)
    for known in (known for note in store.logs.read().values() for known in note):
        logs.setdefault(known.uri, None)
        with suppress(LorakilnError, ValueError):
            is_near = not known.uri.startswith("s3:") or _bucket(known.uri) == _bucket(store.uri)
            files = LogFiles(known.uri, store) if is_near and known.store == own else None
            if files and files.names_store(own):
                logs[known.uri] = files
    return logs


def forget(store: Store, uris: Collection[str]) -> None:
    notes = store.logs.read().items()
    store.logs.clear(name for name, note in notes if any(known.uri in uris for known in note))


def _bucket(uri: str) -> tuple[str, str]:
    return urlsplit(uri)[:2]
