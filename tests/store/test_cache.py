import threading
import time
from functools import cache as cache_once

import pytest

from lorakiln.schemas.errors import UnavailableError
from lorakiln.schemas.records import File
from lorakiln.store.cache import MAX_OVERDUE, Cache

FILES = {name: File(name, "", 1) for name in "abc"}


def test_what_was_used_longest_ago_makes_room():
    read = []
    cache = Cache(lambda file: (read.append(file.uri) or file.uri, 50), 100)
    assert [cache(FILES[name]) for name in "abacab"] == list("abacab")
    assert (read, cache.bytes, cache.hits, cache.misses) == (list("abcb"), 100, 2, 4)


def test_what_is_larger_than_the_cache_is_handed_over_and_displaces_nothing():
    cache = Cache(lambda file: (file.uri, 101 if file.uri == "a" else 7), 100)
    assert (cache(FILES["b"]), cache(FILES["a"]), cache.bytes) == ("b", "a", 7)


def test_files_are_read_at_the_same_time_and_each_once():
    all_there, read = threading.Barrier(4), []

    def slowly(file):
        read.append(file.uri)
        all_there.wait(10)
        return file.uri, 1

    cache = Cache(slowly, 100)
    impatient = cache.fetch(FILES.values(), timeout=0)
    assert {type(future.exception()) for future in impatient.values()} == {UnavailableError}
    patient = cache.fetch(FILES.values(), cache_once(lambda: all_there.wait(10)))
    assert [future.result() for future in patient.values()] == sorted(read) == list("abc")


def test_a_store_that_hangs_gets_no_more_reads_and_keeps_nobody_waiting():
    back, read = threading.Event(), []
    cache = Cache(lambda file: (read.append(file), file.uri == "a" or back.wait(30)), 100, 0.1)
    cache(FILES["a"])
    cache.fetch(File(str(n), "", 1) for n in range(MAX_OVERDUE))
    time.sleep(0.1)
    with pytest.raises(UnavailableError, match="too slow"):
        cache(FILES["b"])
    assert (cache(FILES["a"]), len(read)) == (None, 1 + MAX_OVERDUE)
    back.set()


def test_a_failed_read_is_tried_again():
    sizes = iter([0, 1])
    cache = Cache(lambda file: (1 / next(sizes), 1), 100)
    with pytest.raises(ZeroDivisionError):
        cache(FILES["a"])
    assert cache(FILES["a"]) == 1


def test_a_read_under_way_does_not_outlive_a_clearing():
    erased, versions = threading.Event(), iter(["before", "after"])

    def read(file):
        version = next(versions)
        erased.wait(30)
        return version, 1

    cache = Cache(read, 100)
    clear = cache_once(lambda: (cache.clear(), erased.set()))
    assert cache.fetch([FILES["a"]], clear)[FILES["a"]].result() == "before"
    assert (cache.bytes, cache(FILES["a"])) == (0, "after")
