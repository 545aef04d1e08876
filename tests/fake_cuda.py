"""A GPU without a card. CUDA tensors have CUDA's devices, dtypes and strides but no values; CPU tensors stay real.

It changes torch for good, so it needs a process of its own. It cannot check values, NCCL, CUDA graphs or Triton.
"""

import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch._C import DispatchKey
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from udbm_plugin.inference import runner
from udbm_plugin.inference.engine import fit

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
_CONVOLUTIONS = (aten.convolution.default, aten._convolution.default)
_READS = (aten._local_scalar_dense.default, aten.equal.default, aten.nonzero.default, aten.bincount.default)


class Card(TorchDispatchMode):
    """Runs what touches CUDA on fake tensors, and notes what would be wrong or slow on a real card."""

    def __init__(self):
        super().__init__()
        self.fake = FakeTensorMode(allow_non_fake_inputs=True)
        self.notes, self.convolutions = set(), Counter()

    def note(self, kind):
        ours = [frame for frame in traceback.extract_stack() if "udbm_plugin" in frame.filename]
        self.notes.add(f"{kind} in {ours[-1].name if ours else 'the test'}")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_card, target = [t for t in tensors if isinstance(t, FakeTensor)], getattr(kwargs.get("device"), "type", "")
        if func is torch.ops.prim.device.default or not (on_card or target == "cuda"):
            return func(*args, **kwargs)
        if func.namespace == "aten" and func.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd):
            with self:  # in inference mode, such as `conv2d` and `to` arrive whole
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if func in _READS:
            self.note("sync")
            return self._some_value(args[0])
        if func is aten._to_copy.default and target == "cpu":
            self.note("sync")
            return torch.full(args[0].shape, 0.5).to(kwargs.get("dtype") or args[0].dtype)
        if func is aten._to_copy.default and not on_card:
            if not kwargs.get("non_blocking"):
                self.note("sync")
            copy = func(args[0], **kwargs | {"device": torch.device("meta"), "non_blocking": False})
            with self.fake:
                return torch.empty_strided(copy.shape, copy.stride(), dtype=copy.dtype, device=CUDA)
        if func is aten.copy_.default and len(on_card) == 1:
            if args[2:] != (True,):
                self.note("sync")
            return args[0]
        if on_card and any(t.ndim and not isinstance(t, FakeTensor) for t in tensors):
            self.note("mixed devices")
            raise RuntimeError(f"{func} got tensors on the CPU and on the GPU")
        if func in _CONVOLUTIONS:
            self._check_convolution(func, *args)
        if func is aten.convolution_backward.default and not _is_channels_last(args[1]):
            self.note("NCHW")
        if func is aten.native_layer_norm.default and not args[0].is_contiguous():
            self.note("NCHW")
        with self.fake:
            if func is aten._convolution.default:
                func, args = aten.convolution.default, args[:9]
            if func in (aten.convolution.default, aten.convolution_backward.default):
                # With no card to ask, torch assumes an old one, where only fp32 stays channels last.
                results = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args))
                return tree_map_only(torch.Tensor, lambda result: result.to(args[0].dtype), results)
            return func(*args, **kwargs)

    def _check_convolution(self, func, x, weight, *settings):
        if x.shape[2:] == (1, 1):  # channel attention, which is no map
            return
        self.convolutions[str(x.dtype)] += 1
        if x.dtype == torch.float32 and (func is aten.convolution.default or settings[-1]):
            self.convolutions["TF32"] += 1
        if not (_is_channels_last(x) and _is_channels_last(weight)):
            self.note("NCHW")

    @staticmethod
    def _some_value(tensor):
        """What a healthy run would read: true where it asks whether something is finite, and a count of nothing."""
        return 0.5 if tensor.is_floating_point() else tensor.dtype == torch.bool or 0

    @contextmanager
    def watching(self, found):
        """Put what happens inside into the dict `found`."""
        self.notes, self.convolutions = set(), Counter()
        yield
        found.update(notes=sorted(self.notes), convolutions=dict(self.convolutions))


def _is_channels_last(tensor):
    return tensor.is_contiguous(memory_format=torch.channels_last)


def _backward(loss, gradient):
    """torch's engine needs a driver, so this walks the graph itself. Its nodes are torch's own."""
    waiting, found = Counter(), [loss.grad_fn]
    for node in found:
        for child, _ in node.next_functions:
            if child is not None:
                found += [child] * (waiting[child] == 0)
                waiting[child] += 1
    given, ready = {loss.grad_fn: {0: gradient}}, [loss.grad_fn]
    with torch.no_grad():
        for node in ready:
            mine, inputs = given.pop(node, {}), node._input_metadata
            if hasattr(node, "variable"):
                weight = node.variable
                weight.grad = torch.empty_like(weight).copy_(mine[0]) if weight.grad is None else weight.grad + mine[0]
                continue
            results = node(*map(mine.get, range(len(inputs))))
            for (child, slot), result in zip(node.next_functions, tree_leaves([results]), strict=True):
                if child is None:
                    continue
                if result is not None:
                    wanted, sums = child._input_metadata[slot], given.setdefault(child, {})
                    result = result.sum_to_size(wanted.shape).to(wanted.dtype)
                    sums[slot] = sums[slot] + result if slot in sums else result
                waiting[child] -= 1
                ready += [child] * (waiting[child] == 0)


@contextmanager
def fake_card():
    card, generator, real_list = Card(), torch.Generator, torch.Tensor.tolist
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "get_device_name": "fake card",
        "get_device_capability": (8, 0),
        "get_arch_list": ["sm_80"],
        "memory_snapshot": [],
        "mem_get_info": (80 << 30, 80 << 30),
        **dict.fromkeys(("memory_reserved", "memory_allocated", "max_memory_allocated"), 0),
        **dict.fromkeys(("_lazy_init", "manual_seed", "reset_peak_memory_stats", "is_current_stream_capturing"), None),
    }

    def move_once(module, *arguments, move=torch.nn.Module.to, **keywords):
        """torch replaces fake weights even if they are on the device already."""
        there = isinstance(next(module.parameters(), None), FakeTensor)
        return module if there else move(module, *arguments, **keywords)

    class Generator(generator):
        def __new__(cls, device="cpu"):
            return generator()

    with card.fake:  # which gives torch a device guard that needs no driver
        pass
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        for owner, name, replacement in (
            (torch.cuda, "synchronize", lambda *_: card.note("sync")),
            (torch.cuda, "device_of", lambda _: nullcontext()),
            (fit, "runs_triton", lambda _: False),
            (runner, "GraphedEngine", lambda engine, _: lambda x, time, *more: engine(x, engine.at(time), *more)),
            (torch.nn.Module, "to", move_once),
            (fake_tensor, "init_gpu_context", lambda _: None),
            (torch, "Generator", Generator),
            (torch.Tensor, "pin_memory", lambda self: self),
            (FakeTensor, "tolist", lambda self: real_list(self.cpu())),
            (FakeTensor, "backward", _backward),
        ):
            stack.enter_context(mock.patch.object(owner, name, replacement))
        with card:
            yield card
