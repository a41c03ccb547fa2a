"""Finds which of a store's unneeded files have anything of a document, committed or not."""

from collections import defaultdict
from pathlib import PurePosixPath

from lorakiln.maintenance.sweep import Sweep, is_temporary
from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import text_key
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store


class Traces:
    def __init__(self, store: Store, documents: set[str]) -> None:
        """Reads every table of passages. They alone say whose an uncommitted adapter is."""
        self._store = store
        self._texts: dict[str, str] = {}
        self._tables: set[str] = set()
        self._others: dict[str, set[str]] = defaultdict(set)
        for name in (name for name in store.files.names("passages") if name.endswith(".parquet")):
            try:
                for passage in store.parts.passages(name):
                    if passage.document in documents:
                        self._texts[passage.key] = passage.text
                        self._tables.add(name)
                    else:
                        self._others[passage.key].add(passage.document)
            except DamagedError:
                self._tables.add(name)

    @property
    def is_known(self) -> bool:
        return bool(self._texts)

    @property
    def sharers(self) -> set[str]:
        """The other documents that have one of its passages."""
        return {id for key in self._texts for id in self._others.get(key, ())}

    def doomed(self, sweep: Sweep) -> list[Entry]:
        """What can't be shown to be another document's goes too."""
        names = [entry.name for entry in sweep.unneeded]
        examples = (name for name in names if name.endswith("/work/examples.parquet"))
        warmups = tuple(n.removesuffix("examples.parquet") for n in examples if self._is_quoted(n))
        tainted = in_parallel(self._is_tainted, names)
        return [
            entry
            for entry, has_some in zip(sweep.unneeded, tainted, strict=True)
            if has_some or entry.name in sweep.condemned or entry.name.startswith(warmups)
        ]

    def _is_tainted(self, name: str) -> bool:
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

    def _is_quoted(self, examples: str) -> bool:
        try:
            quoted = [
                text for each in self._store.warmups.examples(examples) for text in each.texts
            ]
        except DamagedError:
            return True
        return any(own in text for text in quoted for own in self._texts.values())
