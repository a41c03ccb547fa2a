"""Whatever happens to a store on the way, it ends as a fresh bake of its corpus would."""

import random
from contextlib import suppress

import pytest

import lorakiln
from lorakiln import UnavailableError
from lorakiln.pipelines.planning import layout
from lorakiln.store.store import Store
from tests.corpora import contents, jsonl, sentences, state, write
from tests.faults import WRITES, Faults, Killed

QUICK = {"augment.questions": 1, "train.recite": False, "chunking.words": 10}
# Few, so that edits are undone and documents share passages.
TEXTS = [" ".join(sentence.split()[:9]) + "." for sentence in sentences(7)]
FILES, ROWS = ["a.txt", "b.txt", "deep/c.txt", "d.txt"], ["x", "y", "z"]


class History:
    def __init__(self, seed, bake, corpus, location, faults):
        self.dice = random.Random(seed)
        self.corpus, self.location, self.faults = corpus, location, faults
        self._bake = bake
        self.rows, self.edited = {"x": TEXTS[0]}, set()
        self.states = {}
        """What each snapshot held when it was the latest."""
        write(corpus, {"t.jsonl": jsonl(**self.rows), "secret.txt": "Quillon hides the key."})
        self.full_bake()

    def edit(self):
        id = self.dice.choice(FILES + ROWS)
        text = "\n\n".join(self.dice.sample(TEXTS, self.dice.choice([0, 1, 1, 3])))
        self.edited.add(id)
        if id in ROWS:
            self.rows = {k: v for k, v in (self.rows | {id: text}).items() if v}
            write(self.corpus, {"t.jsonl": jsonl(**self.rows)})
        elif text:
            write(self.corpus, {id: text})
        else:
            (self.corpus / id).unlink(missing_ok=True)

    def rename(self):
        old, new = self.dice.sample(FILES, 2)
        if (self.corpus / old).exists():
            write(self.corpus, {new: (self.corpus / old).read_text()})
            (self.corpus / old).unlink()
            self.edited |= {old, new}

    def full_bake(self, **options):
        self._bake(self.corpus, self.location, QUICK, allow_mass_delete=True, **options)
        self.edited.clear()

    def bake(self):
        changed = sorted(self.edited) if self.dice.random() < 0.5 else None
        self.full_bake(changed=changed, max_passages=self.dice.choice([None, None, 1]))

    def gc(self):
        lorakiln.gc(self.location, self.dice.randint(1, 3))

    def rollback(self):
        latest = Store(self.location).current()
        to = self.dice.randint(latest.oldest, latest.number)
        self.edited |= {*FILES, *ROWS}
        lorakiln.rollback(self.location, to)
        assert self.now() == self.states[to]

    def erase(self):
        lorakiln.erase("secret.txt", self.location)
        assert "Quillon" not in contents(self.location)

    def crash(self):
        action = self.dice.choice([self.bake, self.bake, self.gc, self.rollback, self.erase])
        kind = self.dice.choice(["kill", "lost reply"])
        at = self.dice.randrange(14)
        with self.faults.striking(kind, at, WRITES), suppress(Killed, UnavailableError):
            action()

    def now(self):
        return [entry for entry in state(self.location) if entry[0][0] != "secret.txt"]

    def step(self):
        self.states[Store(self.location).current().number] = self.now()
        actions = [self.edit, self.rename, self.bake, self.crash, self.gc, self.rollback]
        self.dice.choices(actions, [6, 1, 3, 4, 2, 1])[0]()
        assert lorakiln.verify(self.location).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_edits_bakes_crashes_gc_and_rollbacks_end_as_a_fresh_bake(
    seed, bake, location, tmp_path, monkeypatch
):
    monkeypatch.setattr(layout, "PART_PASSAGES", 4)
    history = History(seed, bake, tmp_path / "corpus", location, Faults(monkeypatch))
    for _ in range(60):
        history.step()
    history.full_bake(changed=sorted(history.edited))
    history.erase()
    (history.corpus / "secret.txt").rename(tmp_path / "secret.txt")
    bake(history.corpus, tmp_path / "fresh", QUICK)
    assert state(location) == state(tmp_path / "fresh")
    ours, fresh = (Store(each).current() for each in (location, tmp_path / "fresh"))
    assert (ours.documents, ours.passages, ours.baked) == (
        fresh.documents,
        fresh.passages,
        fresh.baked,
    )
    assert lorakiln.verify(location).problems == []
    found = [lorakiln.Engine(each).search(TEXTS[1], 99) for each in (location, tmp_path / "fresh")]
    ours, fresh = ({(s.document, s.text): s.score for s in each.sources} for each in found)
    assert ours == pytest.approx(fresh, abs=1e-4)
