"""Tests what a folder and a bucket must both do, and how each fails."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lorakiln import ConfigError, UnavailableError
from lorakiln.objects.locate import locate


def names(objects, folder=""):
    return [entry.name for entry in objects.entries(folder)]


@pytest.fixture
def objects(location):
    return locate(location)


@pytest.mark.parametrize("name", ["a/b.bin", "sp ace/\u00fc+#%20&=[1]*?.txt"])
@pytest.mark.parametrize("data", [b"", b"one\ntwo"])
def test_what_was_created_can_be_found_read_and_streamed(objects, name, data):
    assert objects.create(name, data)
    assert objects.entry(name)
    assert objects.read(name) == data
    assert names(objects) == [name]
    with objects.open(name) as stream:
        assert stream.read() == data


@pytest.mark.parametrize("later", [b"", b"later"])
def test_an_object_is_never_overwritten(objects, later):
    objects.create("a", b"first")
    assert not objects.create("a", later)
    assert objects.read("a") == b"first"


def test_of_racing_writers_exactly_one_wins(location, objects):
    writers = [locate(location) for _ in range(6)]
    with ThreadPoolExecutor(len(writers)) as pool:
        for name in "abcde":
            won = list(pool.map(lambda i, n=name: writers[i].create(n, bytes([i]) * 999), range(6)))
            assert sum(won) == 1
            assert objects.read(name) == bytes([won.index(True)]) * 999
    assert names(objects) == list("abcde")


def test_a_missing_object_is_missing(objects):
    objects.create("folder/a", b"x")
    assert not objects.entry("b")
    assert not objects.entry("folder")
    assert names(objects, "nowhere") == []
    with pytest.raises(FileNotFoundError):
        objects.read("b")


def test_a_deleted_name_is_free_again_and_new_content_has_a_new_tag(objects):
    objects.create("a/b", b"one")
    (before,) = objects.entries()
    assert (before.size, before.tag) == (3, objects.entry("a/b").tag)
    assert abs(before.modified - time.time()) < 600
    for _ in range(2):
        objects.delete("a/b")
    assert names(objects) == []
    assert objects.create("a/b", b"other")
    assert objects.entry("a/b").tag != before.tag


def test_a_listing_is_fresh_and_stops_at_its_folder(location, objects):
    objects.create("a/1", b"x")
    assert names(objects, "a") == ["a/1"]
    for name in ("a/deep/2", "ab/3"):
        locate(location).create(name, b"x")
    locate(f"{location}-sibling").create("a/4", b"x")
    assert names(objects, "a") == ["a/1", "a/deep/2"]
    assert names(objects) == ["a/1", "a/deep/2", "ab/3"]


def test_a_listing_goes_past_the_first_page(objects):
    many = [f"{i:04}" for i in range(1010)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: objects.create(name, b"x"), many))
    assert names(objects) == many


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UnavailableError, match="No space"):
        locate(tmp_path).create("a", b"x")
    assert list(tmp_path.iterdir()) == []


def test_a_link_back_up_a_folder_is_not_followed_for_ever(tmp_path):
    locate(tmp_path).create("a/b", b"x")
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert names(locate(tmp_path)) == ["a/b"]


@pytest.mark.parametrize(
    "operation",
    [
        lambda o: o.entry("a"),
        lambda o: o.delete("a"),
        lambda o: names(o),
        lambda o: o.create("a", b""),
    ],
)
def test_a_server_that_is_down_is_not_taken_for_an_empty_one(operation):
    with pytest.raises(UnavailableError, match="can't reach s3://down/prefix"):
        operation(locate("s3://down/prefix"))


def test_a_missing_bucket_is_not_taken_for_an_empty_one(bucket):
    with pytest.raises(OSError, match="the bucket missing doesn't exist"):
        names(locate("s3://missing/prefix"))


@pytest.mark.parametrize("uri", ["gs://bucket/x", "s3://", "s3:///x", ""])
def test_an_unusable_uri_is_refused(uri):
    with pytest.raises(ConfigError):
        locate(uri, "STORE")
