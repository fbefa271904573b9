"""Models with random weights in their published layouts, for benchmarks and tests. Nothing is downloaded."""

from pathlib import Path

import torch

from gen2balance.doctor.random_models import lora, tokenizer, wan

__all__ = ["backbone", "lora", "tokenizer", "wan"]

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
