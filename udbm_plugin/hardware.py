"""Choosing a device and a precision."""

import platform
import warnings
from typing import Literal

import torch

from udbm_plugin.errors import UdbmError
from udbm_plugin.gpus import gpu_trouble

Precision = Literal["auto", "fp32", "bf16"]


def choose_device(device: str | torch.device = "auto") -> torch.device:
    """`auto` warns of a card that torch cannot use, and takes the CPU. Asking for that card is an error."""
    if device == "auto" and (trouble := gpu_trouble()):
        warnings.warn(f"Running on the CPU. {trouble}", stacklevel=2)
        device = "cpu"
    elif device == "auto":
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        wanted = torch.device(device)
        if wanted.type == "cuda" and (trouble := gpu_trouble(wanted.index)):
            raise UdbmError(f"Cannot use the device '{device}'. {trouble} Or choose cpu.")
        return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UdbmError(
            f"Cannot use the device '{device}': {str(error).splitlines()[0]} Choose another, such as cpu."
        ) from error


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so it does not count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    )


def has_onednn_calls(like: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether `torch.ops.mkldnn`'s fused calls can serve. On ARM, torch itself keeps away from them."""
    return (
        like.is_cpu
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def choose_dtype(precision: str, device: torch.device, known_safe: bool) -> torch.dtype:
    """`auto` takes bf16 only for networks `known_safe` in it: RIDNet, for one, adds 114 to its [0, 1] input."""
    if precision not in ("auto", "fp32", "bf16"):
        raise UdbmError(f"The precision must be auto, fp32 or bf16, not '{precision}'. (fp16 overflows in UDBM.)")
    fast = precision == "bf16" or (precision == "auto" and known_safe and has_native_bf16(device))
    return torch.bfloat16 if fast else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def describe_arithmetic(device: torch.device, dtype: torch.dtype) -> str:
    if device.type != "cuda":
        return f"{'bf16' if dtype == torch.bfloat16 else 'fp32'} on {torch.get_num_threads()} CPU threads"
    tf32 = torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)
    precision = "bf16" if dtype == torch.bfloat16 else "fp32 (TF32 by torch's default)" if tf32 else "fp32"
    return f"{precision} on {torch.cuda.get_device_name(device)}"
