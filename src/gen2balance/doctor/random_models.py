"""Models with random weights in their published layouts, and a clip to show them. Nothing is downloaded."""

import copy
import json
import math
import string
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gen2balance import video
from gen2balance.synthesis import tiny_decoder

WAN_14B: dict[str, Any] = {
    "heads": 40,
    "head_width": 128,
    "hidden": 13824,
    "layers": 40,
    "text_width": 4096,
    "text_layers": 24,
    "vae_width": 96,
}
WAN_1_3B = WAN_14B | {"heads": 12, "hidden": 8960, "layers": 30}


def write_clip(path: Path, frames: int, height: int, width: int, fps: int) -> str:
    """A drifting texture, which costs about as much to decode as footage does."""
    texture = np.random.default_rng(0).integers(256, size=(height // 4, width // 4 + frames, 3), dtype=np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    video.write(path, np.stack([texture[:, n : n + width] for n in range(frames)]), fps, preset="veryfast")
    return str(path)


def encoders(folder: Path, *, full: bool) -> tuple[Path, Path]:
    """The folders of a DINOv2 and a SigLIP, tiny or as large as DINOv2-small and SigLIP base."""
    import transformers as hf

    tiny = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    small = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
    hf.Dinov2Model(hf.Dinov2Config(**small if full else tiny)).save_pretrained(folder / "dinov2")
    tower = {} if full else tiny | {"intermediate_size": 96}
    hf.SiglipModel(hf.SiglipConfig(text_config=tower, vision_config=tower)).save_pretrained(folder / "siglip")
    tokenizer().save_pretrained(folder / "siglip")
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "siglip" / "preprocessor_config.json").write_text(json.dumps(colours))
    return folder / "dinov2", folder / "siglip"


def tokenizer() -> Any:
    from tokenizers import Tokenizer, models, normalizers, processors
    from transformers import PreTrainedTokenizerFast

    pieces = ["<pad>", "</s>", "<unk>", *string.ascii_lowercase, *string.digits, " "]
    letters = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    letters.normalizer = normalizers.Lowercase()
    letters.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")


def wan(
    *,
    heads: int = 2,
    head_width: int = 12,
    hidden: int = 32,
    layers: int = 2,
    text_width: int = 32,
    text_layers: int = 1,
    vae_width: int = 4,
    dtype: torch.dtype = torch.float32,
) -> Any:
    """A Wan 2.1 pipeline. It is tiny by default."""
    from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanPipeline, WanTransformer3DModel
    from transformers import UMT5Config, UMT5EncoderModel

    from gen2balance.synthesis.diffusers_adapter import cast_as_loaded

    torch.manual_seed(0)
    text = {"d_model": text_width, "d_ff": text_width * 5 // 2, "num_heads": max(1, text_width // 64)}
    encoder = UMT5EncoderModel(UMT5Config(vocab_size=64, num_layers=text_layers, **text)).to(dtype)
    transformer = WanTransformer3DModel(
        num_attention_heads=heads, attention_head_dim=head_width, ffn_dim=hidden, num_layers=layers, text_dim=text_width
    )
    cast_as_loaded(transformer, dtype)
    vae = AutoencoderKLWan(base_dim=vae_width, num_res_blocks=2 if vae_width == 96 else 1)
    torch.nn.Module.to(vae, dtype)  # Its own `to` warns about layers to keep in float32, and it has none.
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)
    parts = {"text_encoder": encoder.eval(), "transformer": transformer.eval(), "vae": vae.eval()}
    return WanPipeline(tokenizer=tokenizer(), scheduler=scheduler, **parts)


def full_wan(shape: dict[str, Any], device: torch.device, blocks_on: torch.device) -> Any:
    """In bf16. Its blocks are copies of one, since drawing 20 billion weights would take minutes."""
    with device:
        pipeline = wan(**shape | {"layers": 1, "text_layers": 1}, dtype=torch.bfloat16)
    blocks = pipeline.transformer.to(blocks_on).blocks
    blocks.extend([copy.deepcopy(blocks[0]) for _ in range(shape["layers"] - 1)])
    pipeline.transformer.register_to_config(num_layers=len(blocks))
    text_blocks = pipeline.text_encoder.encoder.block
    text_blocks.extend([copy.deepcopy(text_blocks[0]) for _ in range(shape["text_layers"] - 1)])
    return pipeline


def taehv(file: Path, widths: tuple[int, int, int, int] = tiny_decoder.WIDTHS) -> Path:
    """A tiny decoder in fp16, as `taew2_1` is published. One tensor stands for that file's encoder."""
    from safetensors.torch import save_file

    torch.manual_seed(0)
    shapes = tiny_decoder.shapes(widths) | {"encoder.0.bias": (64,)}
    weights = {
        key: torch.randn(shape, device="cpu") / math.prod(shape[1:] or [100]) ** 0.5 for key, shape in shapes.items()
    }
    weights[f"decoder.{tiny_decoder.OUTPUT}.bias"] += 0.5
    save_file({key: value.half() for key, value in weights.items()}, file)
    return file


def lora(transformer: Any, file: Path, rank: int = 4) -> dict[str, torch.Tensor]:
    """A LoRA with the key layout of the published distilled ones."""
    from safetensors.torch import save_file

    config = transformer.config
    width = config.num_attention_heads * config.attention_head_dim
    weights: dict[str, tuple[int, ...]] = {}
    layers = {f"{kind}_attn.{part}": (width, width) for kind in ("self", "cross") for part in "qkvo"}
    layers |= {"ffn.0": (config.ffn_dim, width), "ffn.2": (width, config.ffn_dim)}
    shapes = {f"blocks.{n}.{name}": shape for n in range(config.num_layers) for name, shape in layers.items()}
    shapes |= {
        "head.head": (64, width),
        "text_embedding.0": (width, config.text_dim),
        "time_projection.1": (6 * width, width),
    }
    for name, (rows, columns) in shapes.items():
        weights |= {
            f"{name}.lora_down.weight": (rank, columns),
            f"{name}.lora_up.weight": (rows, rank),
            f"{name}.diff_b": (rows,),
        }
    weights |= {f"blocks.0.{name}": (width,) for name in ("norm3.diff", "norm3.diff_b", "self_attn.norm_q.diff")}
    weights["patch_embedding.diff_b"] = (width,)
    tensors = {f"diffusion_model.{name}": 0.02 * torch.randn(shape, device="cpu") for name, shape in weights.items()}
    save_file(tensors, file)
    return tensors
