import threading

import pytest

from lorakiln.store.artefacts import Adapters
from lorakiln.store.parallel import in_parallel


def test_training_goes_on_while_an_upload_hangs(bake, corpus, store, monkeypatch):
    put, all_trained = Adapters.put, threading.Barrier(3, timeout=60)
    monkeypatch.setattr(Adapters, "put", lambda *given: (all_trained.wait(), put(*given))[1])
    assert bake(corpus, store, {"resources.tokens_per_pass": 1}).passages.trained == 3


def test_what_was_finished_before_an_error_is_still_handed_on():
    def items():
        yield from (1, 2)
        released.set()
        raise FloatingPointError

    released, results = threading.Event(), []
    with pytest.raises(FloatingPointError):
        for result in in_parallel(lambda n: released.wait(60) and -n, items()):
            results.append(result)
    assert results == [-1, -2]
