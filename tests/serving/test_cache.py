from lorakiln.schemas.records import File
from lorakiln.serving.cache import CACHE_BYTES, AdapterCache


def test_the_adapter_that_was_used_longest_ago_makes_room():
    read = []
    cache = AdapterCache(lambda file: read.append(file.uri) or file.uri)
    files = {name: File(name, "", CACHE_BYTES // 2) for name in "abc"}
    assert [cache(files[name]) for name in "abacab"] == list("abacab")
    assert read == list("abcb")
