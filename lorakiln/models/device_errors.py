"""Tells out-of-memory errors, which a smaller batch cures, from sticky CUDA errors.

Most of CUDA's libraries report through a plain RuntimeError, so this goes by the message.
"""

import re

from lorakiln.schemas.errors import UnavailableError, brief

_OUT_OF_MEMORY = re.compile(
    r"out of memory|_OUT_OF_MEMORY|_ALLOC(ATION)?_FAILED|cudaErrorMemoryAllocation"
    r"|DefaultCPUAllocator|std::bad_alloc|Cannot allocate memory"
    # vLLM measures first, and says so in a ValueError.
    r"|Free memory on device|No available memory|available KV cache memory|not enough GPU memory"
)
_FROM_CUDA = re.compile(
    r"\b(CUDA( driver| unknown)?|cuDNN( Frontend)?|cuFFT|cusolver|NCCL) error|Triton Error \[CUDA\]"
    r"|\b(CUBLAS|CUDNN|CUSPARSE|CUSOLVER)_STATUS_|\bCUDA_ERROR_"
    r"|CUDA driver initialization failed|No CUDA GPUs are available|from cudaGetDeviceCount",
    re.IGNORECASE,
)


class DeviceError(UnavailableError):
    """This process can no longer use its GPU. Only a new process can."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    may_be = isinstance(error, RuntimeError | OSError | ValueError)
    return may_be and bool(_OUT_OF_MEMORY.search(brief(error)))


def as_device_error(error: BaseException) -> DeviceError | None:
    """Returns a DeviceError if the error is sticky, so that every later CUDA call would fail."""
    if isinstance(error, DeviceError):
        return error
    from_cuda = type(error).__name__ == "AcceleratorError" or _FROM_CUDA.search(brief(error))
    if isinstance(error, RuntimeError) and from_cuda and not is_out_of_memory(error):
        return DeviceError(f"the GPU failed: {brief(error)}")
    return None


def as_unavailable(error: BaseException) -> UnavailableError | None:
    """Returns the error to raise if this one, or its cause, is the GPU's or a lack of memory."""
    if isinstance(error, UnavailableError):
        return error
    if is_out_of_memory(error):
        return UnavailableError(
            f"ran out of memory: {brief(error)}; free some, run fewer workers at once, or use a "
            "smaller model"
        )
    return as_device_error(error) or (as_unavailable(error.__cause__) if error.__cause__ else None)
