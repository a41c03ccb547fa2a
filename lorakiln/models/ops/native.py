"""Compiles the CPU kernels in csrc/ for this machine, and calls them.

A small model on a CPU spends half of torch's time outside its matrix products, and so gains little
from int8 until those steps are fused. Each kernel has a counterpart in plain torch, which runs on a
GPU, on other CPUs, and where there is no gcc.
"""

import ctypes
import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from lorakiln.models.ops.operands import OPERANDS, WIDTH_MULTIPLE

log = logging.getLogger(__name__)

_SOURCES = Path(__file__).parent / "csrc"
# torch has loaded libgomp, so the kernels run on its threads.
_FLAGS = "-O2 -fpeel-loops -ffp-contract=fast -fno-math-errno -fopenmp -shared -fPIC"

Argument = Tensor | int | float | ctypes.Structure


class Kernels:
    """Holds the compiled kernels for one dtype. `target` is gcc's name for a kind of CPU."""

    def __init__(self, dtype: torch.dtype, target: str = "native") -> None:
        self.dtype = dtype
        flags = f"{_FLAGS} -march={target} -D{str(dtype).removeprefix('torch.').upper()}".split()
        sources = [file.read_text() for file in sorted(_SOURCES.iterdir())]
        identity = repr((sources, flags, sorted(torch.cpu.get_capabilities().items())))
        cached = _cache_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.so"
        try:
            self._library = ctypes.CDLL(str(cached))
        except OSError:
            self._library = _compile(flags, cached)
        self.int8_panel: int = self._library.int8_panel()
        self.int8_is_narrow = bool(self._library.int8_is_narrow())
        """Says that products are summed in 16 bits, as this CPU has no VNNI."""

    def __call__(self, name: str, *arguments: Argument) -> None:
        """Calls a kernel, or raises ValueError if a tensor isn't what it reads or writes."""
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        others = [each for each in arguments if not isinstance(each, Tensor)]
        operands = OPERANDS[name](*others, panel=self.int8_panel, is_narrow=self.int8_is_narrow)
        for tensor, (role, operand) in zip(tensors, operands.items(), strict=True):
            operand.require(tensor, role, name, self.dtype)
        getattr(self._library, name)(*map(_as_c, arguments))

    @contextmanager
    def threads(self, most: int) -> Iterator[None]:
        """Limits the calling thread's OpenMP team. torch's own setter would reach other threads."""
        before = torch.get_num_threads()
        self._library.omp_set_num_threads(min(most, before))
        try:
            yield
        finally:
            self._library.omp_set_num_threads(before)

    def supports(self, *widths: int) -> bool:
        return not any(width % WIDTH_MULTIPLE for width in widths)


@cache
def kernels_for(device: torch.device, dtype: torch.dtype) -> Kernels | None:
    """Returns the kernels on Linux on x86 with AVX2, and otherwise None."""
    if (device.type, sys.platform) != ("cpu", "linux") or dtype == torch.float16:
        return None
    if not torch.cpu.get_capabilities().get("avx2"):
        return None
    try:
        return Kernels(dtype)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", error)
        log.warning("can't compile the CPU kernels with gcc, so this is slower: %.300s", cause)
        return None


def _cache_folder() -> Path:
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or Path.home() / ".cache") / "lorakiln"


def _compile(flags: list[str], cached: Path) -> ctypes.CDLL:
    source = "".join(f'#include "{file.name}"\n' for file in sorted(_SOURCES.glob("*.c")))
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", *flags, f"-I{_SOURCES}", "-xc", "-", "-o", cached.name]
        subprocess.run(
            command, cwd=folder, input=source, capture_output=True, text=True, check=True
        )
        built = Path(folder, cached.name)
        with suppress(OSError):  # with a read-only home, each process compiles its own
            cached.parent.mkdir(parents=True, exist_ok=True)
            whole = shutil.copy(built, cached.with_suffix(f".{Path(folder).name}"))
            built = Path(whole).replace(cached)
        return ctypes.CDLL(str(built))


def _as_c(argument: Argument) -> object:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, ctypes.Structure):
        return ctypes.byref(argument)
    return ctypes.c_float(argument) if isinstance(argument, float) else ctypes.c_long(argument)
