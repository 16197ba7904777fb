"""Runs the GPU path's Python on a fake `cuda:0`, and counts what it would ask of the device.

A stray CPU tensor or a wait for the device is an error. Kernels, capture and NCCL do not run.
"""

import math
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.runtime.jit import JITFunction

DEVICE = torch.device("cuda:0")
_ALLOCATING = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "_pin_memory")
_WITHOUT_A_FAKE_FORM = ("_fused_sgd_", "_fused_adamw_", "_amp_")
_WAITING = ("_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique")
# torch's ops on lists of tensors take this many in a launch, by the number of lists.
_TENSORS_PER_LAUNCH, _VALUES_PER_LAUNCH = (110, 64, 48, 36, 30), 320 * 65536


class WaitsForTheDevice(AssertionError):
    pass


def _tensors(*values: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _bytes(x: Tensor) -> int:
    """A broadcast axis is read once."""
    return x.itemsize * math.prod(n for n, step in zip(x.shape, x.stride(), strict=True) if step)


def _launches(arguments: tuple) -> int:
    lists = [x for x in arguments if isinstance(x, list | tuple) and x and _tensors(x)]
    if not lists:
        return 1
    first = _tensors(lists[0])
    if len({x.dtype for x in first}) > 1:
        return len(first)  # Mixed types take the slow path.
    by_count = len(first) / _TENSORS_PER_LAUNCH[min(len(lists), 5) - 1]
    return math.ceil(max(by_count, sum(x.numel() for x in first) / _VALUES_PER_LAUNCH))


class Counts(TorchDispatchMode):
    """Launches and traffic by op. Traffic is the sum of each op's operands, whatever is cached."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: Counter[str] = Counter()
        self.traffic: Counter[str] = Counter()
        self.peak_bytes = self._live_bytes = 0
        self._seen: weakref.WeakSet = weakref.WeakSet()
        self._fakes, self.may_wait = FakeTensorMode(allow_non_fake_inputs=True), True

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Counts this block alone, which must never wait for the device."""
        self.launches, self.traffic, self.may_wait = Counter(), Counter(), False
        yield
        self.may_wait = True

    def add(self, name: str, operands: list[Tensor], launches: int = 1) -> None:
        self.launches[name] += launches
        self.traffic[name] += sum(map(_bytes, operands))

    def _free(self, size: int) -> None:
        self._live_bytes -= size

    def _track(self, x: Tensor) -> None:
        if x.is_cuda and (storage := x.untyped_storage()) not in self._seen:
            self._seen.add(storage)
            weakref.finalize(storage, self._free, storage.nbytes())
            self._live_bytes += storage.nbytes()
            self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def _faked(self, x: Tensor) -> Tensor:
        return x if isinstance(x, FakeTensor) else self._fakes.from_tensor(x.detach())

    def wait(self, cause: object) -> None:
        if not self.may_wait:
            raise WaitsForTheDevice(f"{cause} makes the host wait for the device")

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        given, target = _tensors(args, kwargs), kwargs.get("device")
        if not any(isinstance(x, FakeTensor) for x in given) and target != DEVICE:
            return operator(*args, **kwargs)  # The CPU's tensors stay real.
        if operator.namespace == "simba":
            with self:
                return operator.redispatch(DispatchKeySet(DispatchKey.CUDA), *args)
        if operator.namespace != "aten":
            return operator(*args, **kwargs)
        if operator.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd):
            with self:  # In inference mode these arrive whole.
                return operator._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if name.startswith(_WAITING):
            self.wait(name)
        if name.startswith(_WITHOUT_A_FAKE_FORM):
            assert all(x.is_cuda for x in given), f"{name} got a CPU tensor"
            result = args[0] if operator._schema.returns else None
        else:
            with self._fakes:
                result = operator(*tree_map_only(Tensor, self._faked, args), **kwargs)
        made = _tensors(result)
        crosses = name in ("_to_copy", "copy_") and any(x.is_cpu for x in given + made)
        if crosses and not kwargs.get("non_blocking", args[2:] == (True,)):
            self.wait("A blocking copy")
        for x in made:
            self._track(x)
        if not operator.is_view and not name.startswith(_ALLOCATING):
            read = given[1:] if name.startswith(("copy_", "fill_", "zero_", "new_")) else given
            self.add(name, read + made, _launches(args))
        if name == "_to_copy" and result.is_cpu:
            return torch.zeros(result.shape, dtype=result.dtype)
        return result


@contextmanager
def fake_gpu() -> Iterator[Counts]:
    torch._C._set_only_lift_cpu_tensors(True)  # Or `torch.tensor` would go around the stand-in.
    counts = Counts()

    def launch(kernel, *arguments, grid, warmup, **options) -> None:
        operands = _tensors(arguments, options)
        assert all(x.is_cuda for x in operands), f"{kernel.__name__} got a CPU tensor"
        counts.add(f"triton {kernel.__name__}", operands)

    stand_ins = {
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.is_available": lambda: True,
        "torch.cuda.device_count": lambda: 1,
        "torch.cuda.current_device": lambda: 0,
        "torch.cuda.is_bf16_supported": lambda **_: True,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda.mem_get_info": lambda _: (80 * 10**9,) * 2,
        "torch.cuda.device_of": lambda _: nullcontext(),
        "torch.cuda.synchronize": lambda *_: counts.wait("torch.cuda.synchronize"),
        "torch._subclasses.fake_tensor.init_gpu_context": lambda _: None,
        "torch.Tensor.pin_memory": lambda tensor: tensor,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(patch.object(JITFunction, "run", launch))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield stack.enter_context(counts)
