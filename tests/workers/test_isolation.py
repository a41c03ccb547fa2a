import pytest

from lorakiln import UnavailableError
from lorakiln.schemas.work import Outcome, Task
from lorakiln.workers.isolation import isolated

TASKS = [Task(key) for key in "abcde"]


def test_only_the_task_that_raises_fails_and_none_is_done_twice():
    done = []

    def work(tasks):
        for task in tasks:
            if task.key == "c":
                raise ValueError("poison")
            done.append(task.key)
            yield Outcome(task.key)

    errors = {outcome.key: outcome.error for outcome in isolated(TASKS, work)}
    assert errors == dict.fromkeys("abde") | {"c": "ValueError: poison"}
    assert done == list("abde")


def test_a_batch_too_large_for_memory_is_done_in_smaller_ones():
    def work(tasks):
        if len(tasks) > 2:
            raise MemoryError
        yield from (Outcome(task.key) for task in tasks)

    assert isolated(TASKS, work) == [Outcome(task.key) for task in TASKS]


def test_an_outage_is_not_blamed_on_a_task():
    def work(tasks):
        raise UnavailableError("down")

    with pytest.raises(UnavailableError):
        isolated(TASKS, work)
