"""The dict on disk."""

import os

import pytest

from lorakiln import UnavailableError
from lorakiln.corpus.scratch import BATCH, DiskDict
from lorakiln.schemas.snapshot import part_number


def test_it_keeps_the_order_and_the_values_that_a_dict_does():
    items = [(f"\0é{n * 7 % (2 * BATCH + 1)}", (n, None)) for n in range(3 * BATCH)]
    disk, memory = DiskDict(), dict(items)
    disk.update(items)
    gone = list(memory)[::3]
    assert disk.take([*gone, "never there"]) == {key: memory.pop(key) for key in gone}
    assert disk.add({gone[0]: 1, next(iter(memory)): 2}) == {gone[0]: 1}
    memory[gone[0]] = 1
    assert (len(disk), list(disk.items())) == (len(memory), list(memory.items()))
    assert disk.part(3, 4) == {k: v for k, v in memory.items() if part_number(k, 4) == 3}
    assert "\ud800" not in disk


def test_a_full_disk_is_explained():
    disk = DiskDict()
    list(disk._db.read("PRAGMA max_page_count = 5"))
    with pytest.raises(UnavailableError, match="disk is full; make room, or set TMPDIR"):
        disk["key"] = os.urandom(100_000)
