"""Models with random weights in their published layouts, for benchmarks and tests. Nothing is downloaded."""

import string
from pathlib import Path

import torch

TINY = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}


def backbone(kind: str, folder: Path):
    """A tiny transformers model, saved to `folder`. No bias or gain is left at its neutral value."""
    import transformers as hf

    torch.manual_seed(0)
    if kind == "videomae":
        shape = {"intermediate_size": 96, "image_size": 32, "patch_size": 8, "num_frames": 4}
        decoder = {"decoder_hidden_size": 12, "decoder_num_hidden_layers": 1, "decoder_intermediate_size": 12}
        model = hf.VideoMAEForPreTraining(hf.VideoMAEConfig(**TINY, **shape, **decoder, use_mean_pooling=False))
    elif kind == "vjepa2":
        config = hf.VJEPA2Config(**TINY, crop_size=32, patch_size=8, pred_num_hidden_layers=1, pred_hidden_size=72)
        model = hf.VJEPA2Model(config)
    elif kind == "dinov2":
        model = hf.Dinov2Model(hf.Dinov2Config(**TINY, image_size=56, patch_size=8))
    else:
        model = hf.ViTModel(hf.ViTConfig(**TINY, intermediate_size=96, image_size=32, patch_size=8))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return model.eval()


ENCODERS = ("siglip", "clip", "xclip", "videoprism", "videoprism_vision", "vjepa2", "dinov2", "dinov3", "open_clip")


def encoder(kind: str, folder: Path) -> Path:
    """A tiny frozen encoder, with its processor and any tokenizer."""
    import transformers as hf

    torch.manual_seed(0)
    layers = {"hidden_size": 24, "num_attention_heads": 2, "intermediate_size": 48}
    vision = layers | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8}
    text = layers | {"num_hidden_layers": 1, "vocab_size": 64, "max_position_embeddings": 32}
    text |= {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    square, crop = {"height": 32, "width": 32}, {"size": {"shortest_edge": 36}}
    prism = layers | {"image_size": 32, "tubelet_size": [1, 8, 8], "num_spatial_layers": 1, "num_temporal_layers": 1}
    if kind == "open_clip":
        return _open_clip(folder)
    if kind == "siglip":
        model = hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=vision))
        processor = hf.SiglipImageProcessor(size=square)
    elif kind == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16))
        processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=square)
    elif kind == "xclip":
        over_time = {"mit_hidden_size": 16, "mit_intermediate_size": 32, "mit_num_attention_heads": 2, "num_frames": 4}
        model = hf.XCLIPModel(hf.XCLIPConfig(text_config=text, vision_config=vision | over_time, projection_dim=16))
        processor = hf.VideoMAEImageProcessor(size={"shortest_edge": 32}, crop_size=square)
    elif kind.startswith("videoprism"):
        whole = hf.VideoPrismConfig(text_config=text, vision_config=prism)
        model = hf.VideoPrismClipModel(whole) if kind == "videoprism" else hf.VideoPrismVisionModel(whole.vision_config)
        processor = hf.LlavaOnevisionVideoProcessor()
    elif kind == "vjepa2":
        model, processor = backbone(kind, folder), hf.VJEPA2VideoProcessor(crop_size=32)
    elif kind == "dinov2":
        model, processor = backbone(kind, folder), hf.BitImageProcessor(**crop, crop_size=square)
    else:
        model, processor = hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**vision)), hf.DINOv3ViTImageProcessor(size=square)
    for part in (model, processor, tokenizer()):
        part.save_pretrained(folder)
    return folder


def _open_clip(folder: Path) -> Path:
    """PE-Core's own architecture, at its smallest."""
    import json

    import open_clip
    from safetensors.torch import save_file

    config = open_clip.get_model_config("PE-Core-T-16-384")
    config["text_cfg"] |= {"width": 16, "heads": 2, "layers": 1}
    steps = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bilinear", "resize_mode": "squash"}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": steps}))
    save_file(open_clip.create_model(f"local-dir:{folder}").state_dict(), folder / "open_clip_model.safetensors")
    return folder


def tokenizer():
    from tokenizers import Tokenizer, models, normalizers, processors
    from transformers import PreTrainedTokenizerFast

    pieces = ["<pad>", "</s>", "<unk>", *string.ascii_lowercase, *string.digits, " "]
    letters = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    letters.normalizer = normalizers.Lowercase()
    letters.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")


def wan(*, heads=2, head_width=12, hidden=32, layers=2, text_width=32, text_layers=1, vae_width=4, dtype=torch.float32):
    """A Wan 2.1 pipeline. The 14B model has 40 heads of 128, hidden 13824, 40 layers, text 4096 x 24 and VAE 96."""
    from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanPipeline, WanTransformer3DModel
    from transformers import UMT5Config, UMT5EncoderModel

    torch.manual_seed(0)
    text = {"d_model": text_width, "d_ff": text_width * 5 // 2, "num_heads": max(1, text_width // 64)}
    encoder = UMT5EncoderModel(UMT5Config(vocab_size=64, num_layers=text_layers, **text)).to(dtype)
    transformer = WanTransformer3DModel(
        num_attention_heads=heads, attention_head_dim=head_width, ffn_dim=hidden, num_layers=layers, text_dim=text_width
    )
    for name, parameter in transformer.named_parameters():  # As `from_pretrained` would, keeping some in float32.
        if not set(name.split(".")) & set(transformer._keep_in_fp32_modules):
            parameter.data = parameter.data.to(dtype)
    vae = AutoencoderKLWan(base_dim=vae_width, num_res_blocks=2 if vae_width == 96 else 1)
    torch.nn.Module.to(vae, dtype)  # Its own `to` warns about layers to keep in float32, and it has none.
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)
    parts = {"text_encoder": encoder.eval(), "transformer": transformer.eval(), "vae": vae.eval()}
    return WanPipeline(tokenizer=tokenizer(), scheduler=scheduler, **parts)


def lora(transformer, file: Path, rank: int = 4) -> dict[str, torch.Tensor]:
    """A LoRA with the key layout of the published distilled ones."""
    from safetensors.torch import save_file

    config = transformer.config
    width, weights = config.num_attention_heads * config.attention_head_dim, {}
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
