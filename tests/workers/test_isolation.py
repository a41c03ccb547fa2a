from unittest.mock import Mock

import pytest
import torch

from lorakiln import UnavailableError
from lorakiln.models.device_errors import DeviceError, as_device_error, is_out_of_memory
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


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: device-side assert triggered\nSearch for ..."),
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx(...)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
        RuntimeError("CUDA driver error: unspecified launch failure"),
        RuntimeError("Triton Error [CUDA]: misaligned address"),
    ],
)
def test_a_sticky_cuda_error_is_not_blamed_on_a_task(error):
    work = Mock(side_effect=error)
    with pytest.raises(DeviceError, match="the GPU failed"):
        isolated(TASKS, work)
    assert work.call_count == 1
    assert not is_out_of_memory(error)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        torch.AcceleratorError("CUDA error: out of memory\nSearch for ..."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("CUDA driver error: out of memory"),
        RuntimeError("CUDA_ERROR_OUT_OF_MEMORY"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_no_way_to_say_out_of_memory_counts_as_sticky(error):
    assert is_out_of_memory(error)
    assert as_device_error(error) is None


def test_an_error_that_only_quotes_a_passage_about_cuda_is_the_passages_own():
    (outcome,) = isolated(TASKS[:1], Mock(side_effect=ValueError("no pair in 'CUDA error: 700'")))
    assert outcome.error.startswith("ValueError")
