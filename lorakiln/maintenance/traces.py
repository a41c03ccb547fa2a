"""Finds the files that hold anything of a document, whether or not a snapshot names them."""

from pathlib import PurePosixPath

from lorakiln.maintenance.gc import Sweep, is_temporary
from lorakiln.maintenance.lineage import Lineage
from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import DamagedError
from lorakiln.store.parallel import in_parallel
from lorakiln.store.parts import passages_name
from lorakiln.store.store import Store


class Traces:
    """Finds the unneeded files that hold anything of a document, committed or not."""

    def __init__(self, store: Store, lineage: Lineage) -> None:
        self._store, self._lineage, self._others = store, lineage, lineage.others
        self._tables = lineage.versions.damaged.union(*(version.tables for version in lineage.own))

    def keep_the_rest(self) -> None:
        """Writes its tables again without it, or no later erase could find the others' work."""
        for name in self._tables:
            held = self._lineage.versions.in_table(name)
            rest = [
                p
                for version, passages in held
                if version not in self._lineage.own
                for p in passages
            ]
            if rest and not self._store.files.exists(passages_name(rest)):
                self._store.parts.put_passages(passages_name(rest), rest)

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
            case "warmups":
                return name.endswith("/questions.parquet") and self._is_quoted(name)
            case "revisions":
                return False
        return True

    def _augmented_text(self, name: str) -> str | None:
        try:
            augmentation = self._store.augmentations.read(PurePosixPath(name).stem)
        except DamagedError:
            return None
        return augmentation.text_key

    def _is_quoted(self, name: str) -> bool:
        try:
            examples = self._store.warmups.examples(name)
        except DamagedError:
            return True
        own = self._lineage.passages.values()
        return any(
            self._lineage.is_quoted(f"{example.question}\n\n{example.answer}")
            or any(passage in text for text in example.texts for passage in own)
            or any(map(self._lineage.is_quoted, example.texts))
            for example in examples
        )
