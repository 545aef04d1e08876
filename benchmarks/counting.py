"""Counting the operations of some work, and the bytes that they read and write."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@dataclass
class Count:
    operations: int = 0
    moved: int = 0
    inside_graph: bool = False


def _bytes(tensor: Tensor) -> int:
    """A broadcast dimension is read once."""
    size = tensor.element_size()
    for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
        size *= length if stride else 1
    return size


class _Eager(TorchDispatchMode):
    def __init__(self, count: Count) -> None:
        super().__init__()
        self.count = count

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        free = func.is_view or func.__name__.startswith(("empty", "new_empty", "_unsafe_view", "_record", "is_"))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor)]
        if tensors and not free and not self.count.inside_graph:
            self.count.operations += 1
            self.count.moved += sum(map(_bytes, tensors))
        return result


class _Scheduled(BaseException):
    """Ends a compilation once its kernels are known."""


@contextmanager
def sizing_graphs() -> Iterator[None]:
    """Have each graph that is compiled meanwhile note the bytes of its kernels and library calls.

    They are Inductor's own count. It fuses by its rules for Triton, as on a GPU, even where the code runs on a CPU.
    """
    from torch._functorch import config as autograd_config
    from torch._inductor import compile_fx, config
    from torch._inductor.scheduler import NopKernelSchedulerNode

    original = compile_fx.fx_codegen_and_compile

    def after_fusing(nodes: list[Any]) -> list[Any]:
        kernels = [node for node in nodes if not isinstance(node, NopKernelSchedulerNode)]
        raise _Scheduled(list(filter(None, (node.get_read_write_buffers_sizes() for node in kernels))))

    def compile_and_note(module: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            with config.patch(cpu_backend="triton", _post_fusion_custom_pass=after_fusing):
                original(copy.deepcopy(module), *arguments, **keywords)
        except _Scheduled as scheduled:
            sizes = scheduled.args[0]
        graph = original(module, *arguments, **keywords)
        vars(graph)["sizes"] = sizes
        return graph

    uncached = config.patch(fx_graph_cache=False), autograd_config.patch(enable_autograd_cache=False)
    with uncached[0], uncached[1], mock.patch.object(compile_fx, "fx_codegen_and_compile", compile_and_note):
        yield


@contextmanager
def counting() -> Iterator[Count]:
    """Any compiled graph must come from `sizing_graphs`."""
    from torch._inductor.output_code import CompiledFxGraph

    count, original = Count(), CompiledFxGraph.__call__

    def run(graph: Any, inputs: Any) -> Any:
        count.operations += len(graph.sizes)
        count.moved += sum(graph.sizes)
        count.inside_graph = True
        try:
            return original(graph, inputs)
        finally:
            count.inside_graph = False

    with mock.patch.object(CompiledFxGraph, "__call__", run), _Eager(count):
        yield count
