import torch

from lorakiln.generation.slots import AdapterSlots, LoadedAdapter
from lorakiln.models import hardware
from lorakiln.models.ops.lora import LoRAOps, lora_linear


def test_the_chunked_product_and_its_gradients_equal_plain_pytorchs():
    torch.manual_seed(0)
    base, gains = torch.nn.Linear(6, 5).requires_grad_(False), torch.randn(3, 4, 2)
    x, a, b = (torch.randn(*s, requires_grad=True) for s in ((1, 12, 6), (3, 2, 6), (3, 2, 5)))
    pieces = zip(x[0].chunk(3), a, b, gains, strict=True)
    plain = base(x) + torch.cat([(x_t @ a_c.T * g) @ b_c for x_t, a_c, b_c, g in pieces])
    ours, dy = lora_linear(LoRAOps(), x, base, a, b, gains), torch.randn(1, 12, 5)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, (x, a, b), dy) for y in (ours, plain)))


def test_an_adapter_is_copied_once_and_leaves_nothing_in_its_slots():
    slots = AdapterSlots(3, torch.float32, torch.device("cpu"))
    a, b, c = (
        LoadedAdapter(torch.full((rank, 3), value), 1) for rank, value in ((3, 1), (20, 2), (1, 3))
    )
    slots.hold([a, b])
    b.weights_rp.fill_(9)
    weights, rows = slots.hold([b, c])
    assert weights[:, 0].tolist() == [3, 0, 0, *[2] * 20]
    assert rows == {b: list(range(3, 23)), c: [0]}
    assert slots.hold([])[0].untyped_storage().nbytes() == 0


def test_a_process_takes_its_own_gpu_without_cudnn_attention(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert hardware.best_device() == torch.device("cuda", 3)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
