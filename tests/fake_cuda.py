"""A pretend GPU, on which a tensor on the wrong device fails as it would on a real one.

    with fake_cuda() as gpu:
        ...                    # hardware.best_device() is cuda
    assert gpu.calls

Tensors on it are torch's fake tensors, which have a shape, a type and a device but no values. Tensors on the CPU stay
real. So this checks placement and shapes, and never a number:

- what is read back from the GPU is made up: random for floats, 1 for integers, true for booleans;
- autograd needs a driver, so `backward` only gives each parameter that the loss depends on a gradient of its own kind;
- torch's modes belong to a thread, so `prefetch_map` runs in the caller's.
"""

from concurrent.futures import Future
from contextlib import contextmanager

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda", 0)
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__"}
STRICT = {"index_select", "gather", "take_along_dim", "scatter_add_", "linear", "embedding", "layer_norm", "lerp"}
"""Fake tensors let some of these mix devices, and real ones let none."""


def made_up(tensor):
    if tensor.dtype.is_floating_point:
        return torch.rand(tensor.shape, generator=torch.Generator().manual_seed(tensor.numel())).to(tensor.dtype)
    return torch.ones(tensor.shape, dtype=tensor.dtype)


def names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"


def leaves_of(loss):
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


class FakeGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.fakes = FakeTensorMode(allow_non_fake_inputs=True)
        self.calls = 0
        """How many operations ran on the GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        name, values = getattr(function, "__name__", ""), tree_leaves((args, kwargs))
        if not any(isinstance(value, FakeTensor) or names_cuda(value) for value in values):
            return function(*args, **kwargs)
        self.calls += 1
        if name in READS:
            return getattr(made_up(args[0]), name)(*args[1:])
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        tensors = [value for value in values if isinstance(value, torch.Tensor) and value.ndim]
        is_cpu_indexed = name in ("__getitem__", "__setitem__") and any(
            t.is_cuda for t in tree_leaves(args[1]) if isinstance(t, torch.Tensor)
        )
        if (name in STRICT and len({t.device.type for t in tensors}) > 1) or (is_cpu_indexed and args[0].is_cpu):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        with self.fakes:
            if name == "backward":
                for leaf in leaves_of(args[0]):
                    leaf.grad = torch.zeros_like(leaf)
                return None
            if name == "bincount":  # The shapes of these two depend on the values.
                return args[0].new_zeros(kwargs["minlength"])
            if name == "nonzero":
                return args[0].new_zeros(1, args[0].ndim, dtype=torch.long)
            result = function(*args, **kwargs)
        return tree_map_only(FakeTensor, lambda tensor: made_up(tensor) if tensor.is_cpu else tensor, result)


class Inline:
    """A thread pool with no threads."""

    def __init__(self, workers):
        pass

    def submit(self, work, item):
        future = Future()
        future.set_result(work(item))
        return future

    def shutdown(self, **_):
        pass


def replacing_apply(module, convert, recurse=True):
    """`Module._apply`, which cannot give a real parameter fake data in place."""
    for child in module.children() if recurse else ():
        child._apply(convert)
    for name, parameter in module._parameters.items():
        if parameter is not None:
            with torch.no_grad():
                converted = convert(parameter)
            if converted is not parameter:
                module._parameters[name] = torch.nn.Parameter(converted.detach(), parameter.requires_grad)
    for name, buffer in module._buffers.items():
        module._buffers[name] = None if buffer is None else convert(buffer)
    return module


@contextmanager
def fake_cuda(free_bytes=10**10):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gen2balance.hardware.best_device", lambda: CUDA)
        patch.setattr("gen2balance.hardware.ThreadPoolExecutor", Inline)
        patch.setattr(torch.nn.Module, "_apply", replacing_apply)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: True)
        patch.setattr(torch.cuda, "mem_get_info", lambda device=None: (free_bytes, free_bytes))
        patch.setattr(torch.cuda, "get_device_name", lambda device=None: "Fake GPU")
        patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)  # So that autocast is on.
        with FakeGpu() as gpu:
            yield gpu
