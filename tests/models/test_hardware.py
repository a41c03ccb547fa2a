"""Loading and sizing on a GPU that fails, is full or is shared. The GPU is make-believe."""

import errno
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from lorakiln import ConfigError, Engine, LorakilnError
from lorakiln.models import hardware
from lorakiln.models.device_errors import DeviceError
from lorakiln.models.loading import load_language_model
from lorakiln.pipelines.ray.resources import ActorPool
from lorakiln.workers import train

STICKY = [
    torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered"),
    RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
    RuntimeError("CUDA unknown error - this may be due to an incorrectly set up environment"),
    RuntimeError("CUDA driver initialization failed, you might not have a CUDA gpu."),
]
FULL = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("unable to mmap 99 bytes from file <model>: Cannot allocate memory (12)"),
    OSError(errno.ENOMEM, "Cannot allocate memory"),
    MemoryError(),
    ValueError("Free memory on device cuda:0 (2.6/22.0 GiB) on startup is less than desired"),
    ValueError("No available memory for the cache blocks."),
]


def failing(error, wrapped=False):
    def fail(*arguments, **options):
        if wrapped:
            raise OSError("Can't load the model") from error
        raise error

    return fail


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("error", STICKY + FULL, ids=repr)
def test_a_failed_or_full_device_is_no_fault_of_the_model(base_model, monkeypatch, error, wrapped):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", failing(error, wrapped))
    with pytest.raises(LorakilnError) as raised:
        load_language_model(base_model, "float32")
    assert raised.value.exit_status == 75
    assert isinstance(raised.value, DeviceError) == (error in STICKY)


def test_so_is_a_gpu_that_fails_as_it_is_opened(base_model, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", failing(STICKY[-1]))
    with pytest.raises(DeviceError):
        load_language_model(base_model, "auto")


def test_a_broken_model_is_still_the_users_to_mend(base_model, monkeypatch):
    broken = RuntimeError("size mismatch for lm_head.weight")
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", failing(broken))
    with pytest.raises(ConfigError, match="size mismatch"):
        load_language_model(base_model, "float32")


@pytest.mark.parametrize("error", [STICKY[0], FULL[0]], ids=repr)
def test_answering_and_baking_say_so_too(baked, bake, corpus, store, monkeypatch, error):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", failing(error))
    monkeypatch.setattr(train, "load_language_model", load_language_model)  # not the tests' cache
    for run in (
        lambda: Engine(baked).ask("Who lit the lamp?", mode="parametric"),
        lambda: bake(corpus, store),
    ):
        with pytest.raises(LorakilnError) as raised:
            run()
        assert raised.value.exit_status == 75


def test_an_actor_sizes_its_batches_for_its_own_share_of_a_gpu(monkeypatch):
    config = Qwen2Config(
        hidden_size=1536, intermediate_size=8960, num_hidden_layers=28, num_key_value_heads=2
    )
    model = SimpleNamespace(config=config, device=torch.device("cuda", 0), dtype=torch.bfloat16)

    def sizes(gpus, total_gb, others_gb=0):
        for name, value in ActorPool(1, 1, 1, gpus).variables.items():
            monkeypatch.setenv(name, value)
        memory = ((total_gb - others_gb - 3) << 30, total_gb << 30)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: memory)
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 3 << 30)
        return hardware.training_tokens(model), hardware.generation_rows(model)

    assert sizes(0.25, 48) == sizes(0.25, 48, others_gb=36) == sizes(1, 12) < sizes(1, 48)
    assert sizes(0.5, 48, others_gb=36) == sizes(1, 12)
    assert sizes(2, 48) == sizes(1, 48)
