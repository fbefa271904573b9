"""All that is used of diffusers beyond its public interface. pyproject.toml bounds its version for this file's sake."""

import time
from typing import Any

import torch
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from diffusers.models.attention_dispatch import attention_backend, dispatch_attention_fn
from diffusers.pipelines.wan.pipeline_wan import prompt_clean

KERNELS = ("native", "_native_cudnn", "flash", "_flash_3")
"""Exact attention only: the approximate kernels give noise on some GPUs."""


def fastest_kernel(shape: tuple[int, int, int, int], device: torch.device, dtype: torch.dtype) -> str:
    """The quickest attention that is installed and agrees with torch's own, on (batch, tokens, heads, width)."""
    q, k, v = torch.randn(3, *shape, device=device, dtype=dtype)
    expected = dispatch_attention_fn(q, k, v)
    seconds = {}
    for kernel in KERNELS:
        try:
            with attention_backend(kernel):
                if not torch.allclose(dispatch_attention_fn(q, k, v), expected, atol=2e-3, rtol=2e-2):
                    continue
                started = time.perf_counter()
                float(sum(dispatch_attention_fn(q, k, v).sum() for _ in range(3)))
                seconds[kernel] = time.perf_counter() - started
        except (RuntimeError, ValueError, ImportError):
            continue
    return min(seconds, key=seconds.__getitem__, default="native")


def cast_as_loaded(model: Any, dtype: torch.dtype) -> None:
    """Casts a model as `from_pretrained` would, which keeps some of its layers in float32."""
    for name, parameter in model.named_parameters():
        if not set(name.split(".")) & set(model._keep_in_fp32_modules):
            parameter.data = parameter.data.to(dtype)


def clean_prompt(prompt: str) -> str:
    """As WanPipeline does before it tokenises."""
    return prompt_clean(prompt)


def with_diffusers_keys[T](by_wan_key: dict[str, T]) -> dict[str, T]:
    """Renames the keys of Wan's own checkpoints to those of diffusers' transformer."""
    return convert_wan_transformer_to_diffusers(dict(by_wan_key))
