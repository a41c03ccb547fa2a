"""Finds the files that hold anything of a document, whether or not a snapshot names them."""

from collections import defaultdict
from contextlib import suppress
from itertools import groupby
from pathlib import PurePosixPath

from lorakiln.maintenance.gc import Sweep, is_temporary
from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import text_key
from lorakiln.schemas.snapshot import passages_version
from lorakiln.store.parallel import in_parallel
from lorakiln.store.parts import passages_name
from lorakiln.store.store import Store


class Traces:
    """Finds the unneeded files that hold anything of the documents, committed or not."""

    def __init__(self, store: Store, documents: set[str]) -> None:
        """Reads every table of passages, since only they say whose an uncommitted adapter is."""
        self._store = store
        self._documents = documents
        self.texts: dict[str, str] = {}
        self._tables: set[str] = set()
        self._others: dict[str, set[str]] = defaultdict(set)
        self._versions: dict[str, set[str]] = {}
        for name in (name for name in store.files.names("passages") if name.endswith(".parquet")):
            try:
                for id, rows in groupby(store.parts.passages(name), lambda p: p.document):
                    if id in documents:
                        own = list(rows)
                        texts = {passage.key: passage.text for passage in own}
                        self._versions[passages_version(own)] = set(texts)
                        self.texts |= texts
                        self._tables.add(name)
                    else:
                        for passage in rows:
                            self._others[passage.key].add(id)
            except DamagedError:
                self._tables.add(name)

    @property
    def versions(self) -> set[str]:
        """Returns the hashes of its versions' passages, except those that others have too."""
        return {hash for hash, keys in self._versions.items() if keys - self._others.keys()}

    @property
    def other_documents(self) -> set[str]:
        return {id for ids in self._others.values() for id in ids}

    def keep_the_rest(self) -> None:
        """Writes its tables again without it, or no later erase could find the others' work."""
        parts = self._store.parts
        for name in self._tables:
            with suppress(DamagedError):
                rest = [p for p in parts.passages(name) if p.document not in self._documents]
                if rest and not self._store.files.exists(passages_name(rest)):
                    parts.put_passages(passages_name(rest), rest)

    @property
    def sharers(self) -> set[str]:
        """Returns the other documents that have one of its passages."""
        return {id for key in self.texts for id in self._others.get(key, ())}

    def to_delete(self, sweep: Sweep) -> list[Entry]:
        """Returns the unneeded files that can't be shown to be another document's."""
        names = [entry.name for entry in sweep.unneeded]
        examples = (name for name in names if name.endswith("/work/examples.parquet"))
        warmups = tuple(n.removesuffix("examples.parquet") for n in examples if self._is_quoted(n))
        found = in_parallel(self._has_trace, names)
        return [
            entry
            for entry, has_trace in zip(sweep.unneeded, found, strict=True)
            if has_trace or entry.name in sweep.pending or entry.name.startswith(warmups)
        ]

    def _has_trace(self, name: str) -> bool:
        match "" if is_temporary(name) else name.partition("/")[0]:
            case "passages":
                return name in self._tables
            case "adapters":
                return self._store.adapters.text_key(name) not in self._others
            case "augmentations":
                return self._augmented_text(name) not in self._others
            case "warmups" | "revisions":
                return False
        return True

    def _augmented_text(self, name: str) -> str | None:
        try:
            augmentation = self._store.augmentations.read(PurePosixPath(name).stem)
        except DamagedError:
            return None
        return text_key(augmentation.title, augmentation.text)

    def _is_quoted(self, name: str) -> bool:
        try:
            examples = self._store.warmups.examples(name)
        except DamagedError:
            return True
        quoted = (text for example in examples for text in example.texts)
        return any(own in text for text in quoted for own in self.texts.values())
