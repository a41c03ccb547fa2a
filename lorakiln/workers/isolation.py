"""Keeps one passage's failure from failing the rest of its batch."""

from collections.abc import Callable, Iterator

from lorakiln.models.device_errors import as_device_error
from lorakiln.schemas.errors import LorakilnError, brief
from lorakiln.schemas.work import Outcome, Task


def isolated(tasks: list[Task], work: Callable[[list[Task]], Iterator[Outcome]]) -> list[Outcome]:
    """Runs the tasks together, and after an exception bisects those that are left.

    Our own errors are about the store, a model or an endpoint, never one passage: they end the run.
    Nor is a sticky CUDA error a passage's: it is raised as a DeviceError.
    """
    outcomes: list[Outcome] = []
    try:
        for outcome in work(tasks):
            outcomes.append(outcome)
        return outcomes
    except LorakilnError:
        raise
    except Exception as error:
        if sticky := as_device_error(error):
            raise sticky from error
        failure = f"{type(error).__name__}: {brief(error)}"
    # Out here the traceback is gone, and with it the tensors that may have filled the memory.
    done = {outcome.key for outcome in outcomes}
    rest = [task for task in tasks if task.key not in done]
    if len(tasks) == 1:
        return outcomes + [Outcome(task.key, error=failure) for task in rest]
    halves = (rest[: len(rest) // 2], rest[len(rest) // 2 :])
    return outcomes + [outcome for half in halves if half for outcome in isolated(half, work)]
