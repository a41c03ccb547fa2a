"""Works out which passages learn imported pairs in place of the augmenter's.

The store keeps what was imported, so a bake that is given no file needs none.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property

from lorakiln.corpus.augmentations import RowGroup, read_augmentations
from lorakiln.corpus.scan import Corpus
from lorakiln.corpus.scratch import DiskDict
from lorakiln.formats.text import normalized, one_line
from lorakiln.objects.locate import absolute
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.placement import Placement
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Augmentation, ManifestRow, Pair, Passage, SeenRows
from lorakiln.schemas.work import StageContext
from lorakiln.store.artefacts import augmentation_name
from lorakiln.store.parallel import in_parallel

PAIRS_PER_PROBE = 5
"""At most one in so many of a passage's imported pairs is held out."""
_FEW = 5


class Imports:
    def __init__(
        self,
        baseline: Baseline,
        corpus: Corpus,
        context: StageContext,
        options: BakeOptions,
        text_keys: Mapping[str, Sequence[str]],
        passages: Callable[[Collection[str]], list[Passage]],
    ) -> None:
        """`text_keys` and `passages` give each document's, as the next snapshot has them."""
        self._baseline, self._context, self._text_keys = baseline, context, text_keys
        self.stored = {row.text_key: row.augmentation_key for row in self._imported_rows()}
        """Maps the last snapshot's passages that have imported pairs to their augmentations."""
        self.keys: dict[str, str] = {}
        """Does the same for the next snapshot."""
        self.given: dict[str, Augmentation] = {}
        """Has the augmentations that this bake's file makes, by their keys."""
        self.newly_seen: list[SeenRows] = []
        self.problems: list[str] = []
        self.are_most_left_out = False
        """Says that the file leaves out more than a few, and over half, of the `stored`."""
        if options.augmentations is not None:
            name, encoding = absolute(options.augmentations), context.config.source.encoding
            self._take(self._placed(read_augmentations(name, encoding), corpus), passages)
        elif not options.drop_augmentations:
            self._keep()

    @cached_property
    def _owners(self) -> DiskDict[str]:
        """Maps each text key to a document that has it."""
        owners = DiskDict[str]()
        owners.update((key, id) for id, keys in self._text_keys.items() for key in keys)
        return owners

    def _imported_rows(self) -> Iterator[ManifestRow]:
        return self._baseline.documents.marked("imported")

    def _placed(self, groups: list[RowGroup], corpus: Corpus) -> dict[str, set[Pair]]:
        """Returns the file's pairs by their passages' text keys."""
        placement = Placement(self._baseline, corpus, self._text_keys, self._owners)
        placed: dict[str, dict[str, set[Pair]]] = defaultdict(lambda: defaultdict(set))
        for group in groups:
            if key := placement.text_key(group):
                placed[key][group.address.document] |= group.pairs
        self.newly_seen, self.problems = placement.newly_seen, placement.problems
        for group in groups:
            if len({pair.question for pair in group.pairs}) < len(group.pairs):
                self.problems.append(
                    f"{group.place}: the rows for this passage give a question two answers, of "
                    "which an adapter can learn only one"
                )
        for by_document in placed.values():
            twins = sorted(id for id in by_document if id in self._text_keys)
            if len({frozenset(by_document[id]) for id in twins}) > 1:
                self.problems.append(
                    f"{' and '.join(twins)} have a passage in common, whose one adapter learns the "
                    "rows of each; edit or delete a pair under all of them"
                )
        return {key: set[Pair]().union(*each.values()) for key, each in placed.items()}

    def _take(
        self, given: dict[str, set[Pair]], passages: Callable[[Collection[str]], list[Passage]]
    ) -> None:
        found = {each.key: each for each in passages({self._owners[key] for key in given})}

        def made(key: str) -> tuple[str, Augmentation] | None:
            augmentation = _augmentation(
                found[key], given[key], self._context.config.augment.probes
            )
            own = digest("imported", asdict(augmentation))
            is_new = own != self.stored.get(key)
            return None if is_new and given[key] == self._generated(key) else (own, augmentation)

        for key, result in zip(given, in_parallel(made, given), strict=True):
            if result:
                self.keys[key], self.given[result[0]] = result[0], result[1]
        left_out = self._owners.among(self.stored).keys() - given.keys()
        self.are_most_left_out = len(left_out) > max(_FEW, len(self.stored) / 2)
        self._warn({self._owners[key] for key in left_out}, "the file no longer has their rows")

    def _generated(self, text_key: str) -> set[Pair]:
        """Returns the augmenter's pairs as a file would give them, if the store has them."""
        with suppress(DamagedError):
            key = self._context.keys.augmentation(text_key)
            made = self._baseline.store.augmentations.read(key)
            pairs = (*made.pairs, *made.probes)
            return {Pair(one_line(each.question), normalized(each.answer)) for each in pairs}
        return set()

    def _keep(self) -> None:
        baseline, damaged, changed = self._baseline, set(), set()
        for row in self._imported_rows():
            if row.text_key not in self._owners:
                changed |= {row.document} if row.document in self._text_keys else set()
            elif augmentation_name(row.augmentation_key) in baseline.damaged:
                damaged.add(self._owners[row.text_key])
            else:
                self.keys[row.text_key] = row.augmentation_key
        self._warn(changed, "their text has changed")
        self._warn(damaged, "the store's copy is damaged, until --augmentations gives them again")
        # A text may come back after a removal, or its manifest may have been damaged.
        notes = baseline.store.seen_rows.read().values()
        seen = {each.text_key for note in notes for each in note}
        if absent := seen - baseline.documents.among("text_key", seen):
            why = "the last snapshot lacks them, so give --augmentations again"
            self._warn(set(self._owners.among(absent).values()), why)

    def _warn(self, documents: set[str], why: str) -> None:
        if documents:
            names = ", ".join(sorted(documents)[:_FEW])
            more = f" and {len(documents) - _FEW:,} more" if len(documents) > _FEW else ""
            self.problems.append(
                f"passages of {names}{more} go from imported pairs to the augmenter's: {why}"
            )


def _augmentation(passage: Passage, given: set[Pair], most_probes: int) -> Augmentation:
    """Holds out a few pairs whose answers others still teach. The rows' order doesn't matter."""
    pairs = sorted(given, key=lambda pair: digest(pair.question, pair.answer))
    counts = Counter(pair.answer for pair in pairs)
    spare = {
        pair.answer: pair
        for pair in pairs
        # Another question's yes or no teaches another fact.
        if counts[pair.answer] > 1 and pair.answer.lower().rstrip(".") not in ("yes", "no")
    }
    count = min(most_probes, len(pairs) // PAIRS_PER_PROBE) if passage.kind == "text" else 0
    probes = list(spare.values())[:count]
    trained = sorted(given.difference(probes), key=lambda pair: (pair.answer, pair.question))
    return Augmentation(passage.title, passage.text, [], trained, probes, passage.kind)
