"""A stand-in for a GPU: tensors that say they are on the meta device, and hold real values.

As on a GPU, mixing one with a CPU tensor is an error, and so is `.numpy()`. Unlike plain meta
tensors, they can be read back, so a whole run can be made.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
CROSSING = {torch.ops.aten.copy_.default}


class FakeGpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        wrapper.held = held
        return wrapper

    def tolist(self):
        return self.held.tolist()

    def __deepcopy__(self, _memo):
        copy = FakeGpuTensor(self.held.clone())
        return torch.nn.Parameter(copy) if isinstance(self, torch.nn.Parameter) else copy

    @classmethod
    def __torch_dispatch__(cls, function, _types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})


def _run(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = any(isinstance(tensor, FakeGpuTensor) for tensor in tensors)
    asked = kwargs.get("device")
    if not remote and asked != DEVICE:
        return function(*args, **kwargs)
    local = [tensor for tensor in tensors if not isinstance(tensor, FakeGpuTensor) and tensor.dim()]
    if remote and local and function not in CROSSING:
        raise RuntimeError(f"{function} got tensors on two devices")
    plain_args, plain_kwargs = tree_map_only(FakeGpuTensor, lambda t: t.held, (args, kwargs))
    result = function(*plain_args, **plain_kwargs | ({"device": "cpu"} if asked else {}))
    if asked not in (None, DEVICE):
        return result
    wrapped = tree_map_only(torch.Tensor, FakeGpuTensor, result)
    if function._schema.is_mutable:
        return kwargs.get("out", args[0]) if result is not None else None
    return wrapped


class FakeGpu(TorchDispatchMode):
    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})
