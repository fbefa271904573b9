"""Every setting of params.yaml, with its type, default and meaning."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_serializer, model_validator

from gen2balance.errors import UserError, bullets
from gen2balance.files import read_yaml
from gen2balance.strict import Section, doc

MAX_B = 100_000
CLOCK = 30
"""Frames a second that `video.stride` counts in, when sampling by time."""
WAN = "Wan-AI/Wan2.1-T2V-14B-Diffusers"
FASTWAN = "FastVideo/FastWan2.1-T2V-1.3B-Diffusers"
TINY_DECODER = "lightx2v/Autoencoders/taew2_1.safetensors"

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Repeats = Annotated[int, Field(ge=1, le=16)]
Fill = Annotated[int, Field(ge=0, le=MAX_B)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,47}$")]
Choice = Annotated[str, AfterValidator(lambda name: name.strip() if ":" in name else name.strip().lower())]
"""An entry of a registry, in any case, or FILE.py:NAME. The workspace checks that it exists."""
Precision = Literal["auto", "bf16", "fp32"]
Tier = Literal["naive", "diversity", "profile", "exemplars"]
Axis = Literal["setting", "framing", "quality", "people", "props", "intensity", "lighting", "background", "company"]


def _axis_values(typed: Any) -> Any:
    if not typed or str(typed).strip().lower() in ("off", "none"):
        return []
    return [typed] if isinstance(typed, str) else typed


AxisValues = Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], BeforeValidator(_axis_values)]
Preset = Literal["paper", "fast", "turbo", "24gb"]


class Dataset(Section):
    name: str = doc("videos", "Names the collections of generated clips. A new name starts them afresh.")
    benchmark: Literal["none", "k100-lt", "ucf-lt", "rareact"] = doc("none", "Takes its classes, counts and groups.")
    train: str | None = doc(None, "A folder with a subfolder for each class, or a list file.")
    test: str | None = doc(None, "The same. null takes train's own test part, or holds a fifth of it out.")
    full: str | None = doc(None, "The training set before it was cut to a long tail, for the ce-full row.")
    root: str | None = doc(None, "Where a list's paths start. null means the list's own folder.")
    classes: str | None = doc(None, "Names for numeric labels, if they do not lie beside the list.")
    label_column: str | None = doc(None, "The list's column of classes, if it has another title or several.")
    descriptions: str | None = doc(None, "A table of class,description; or `profiles`, for the writer's definitions.")
    skip_unreadable: bool = doc(False, "Leave out unreadable and missing videos instead of stopping.")
    ratio: Annotated[float, Field(ge=1)] | None = doc(None, "Cut to a long tail with this largest/smallest ratio.")
    popularity: str | None = doc(None, "Captions or a class,count table: the least mentioned classes become rare.")
    validation: Annotated[float, Field(ge=0, lt=1)] = doc(0.0, "Score on val clips, or this share of train.")
    folds: Annotated[int, Field(ge=2, le=20)] | None = doc(None, "Score on every clip of train, in this many folds.")
    final_fit: bool = doc(False, "Train each row's model again on the scored clips too, for predict and export.")
    look_alikes: bool = doc(True, "Keep clips of no known source on one side of a split if they look alike.")
    seed: Whole = doc(0, "Seeds the splits above.")


class Prompts(Section):
    writer: Choice = doc("gemini", "gemini, openai, local, template, or your own as FILE.py:NAME.")
    options: dict[str, Any] = doc({}, "Keyword arguments for your own writer.")
    model: str = doc("gemini-3.8-flash", "The writer's model. Changing it keeps the prompts already written.")
    tier: Tier = doc("exemplars", "naive, diversity, profile or exemplars.")
    send_videos: bool = doc(False, "Whether five training clips a class (more if blocked) may be sent away.")
    context: Annotated[str, Field(max_length=500)] = doc("", "What all your footage looks like. It starts new prompts.")
    axes: dict[Axis, AxisValues] = doc({}, "Your own values for an axis of variety, or `off`. They start new prompts.")
    file: str | None = doc(None, "A table of class,prompt. Your prompts come before the writer's.")
    label: str = doc("", "A new label starts new prompts, and so new clips.")
    base_url: str | None = doc(None, "The server of the openai writer, or a proxy for Gemini.")
    concurrency: Annotated[int, Field(ge=1, le=256)] = doc(16, "Requests in flight.")
    requests_per_minute: Positive = doc(900, "The writer's rate limit.")
    timeout: Positive = doc(300, "Seconds to wait for a reply.")


class Generator(Section):
    backend: Choice = doc("diffusers", "diffusers, stills, pool, sketch, or your own as FILE.py:NAME.")
    options: dict[str, Any] = doc({}, "Keyword arguments for your own generator.")
    model: str = doc(WAN, "A hub id or a folder. Its last name identifies it, so a local copy keeps the clips.")
    preset: Preset = doc("paper", "paper, fast, or turbo, which is cheapest and runs turbo_model.")
    turbo_model: str = doc(FASTWAN, "The turbo preset's hub id or folder. Every other preset runs `model`.")
    tiny_decoder: str = doc(TINY_DECODER, "Decodes turbo's clips if it agrees with the model's own decoder; or none.")
    offload: Literal["none", "blocks"] = doc("none", "blocks streams the model from main memory, for a small GPU.")
    pool: str | None = doc(None, "A folder of class folders or a list file, for the pool backend.")
    publish_pool: bool = doc(False, "Whether the pool's videos are versioned and pushed, like generated clips.")
    label: str = doc("", "A new label starts new clips from the same prompts.")
    seed: Whole = doc(0, "Mixed into the seed of each clip not yet made.")
    width: Count | None = doc(None, "null, here and below, takes the preset's value.")
    height: Count | None = None
    frames: Count | None = None
    fps: Count | None = None
    steps: Count | None = None
    guidance: Amount | None = None
    shift: Positive | None = None
    negative_prompt: str | None = None
    lora: str | None = doc(None, "A safetensors file, OWNER/REPO/FILE on the hub, or none to drop the preset's.")


class Filling(Section):
    budget: Count | None = doc(None, "The most clips to make, spent in rounds where they help. null fills all to B.")
    classes: dict[str, Fill] = doc({}, "A target size for single classes, in place of B.")


class Backbone(Section):
    model: str = doc("MCG-NJU/videomae-base", "A hub id or a folder: VideoMAE, V-JEPA 2, DINOv2 or ViT.")
    frames: Annotated[int, Field(ge=1, le=128)] = doc(16, "Frames in a view.")
    size: Annotated[int, Field(ge=8, le=1024)] = doc(224, "Side of a view in pixels. VideoMAE keeps its own.")
    layers: Count | None = doc(None, "Keep only the first blocks. null keeps all.")


class Video(Section):
    reader: Literal["pyav", "decord"] = doc("pyav", "pyav or decord.")
    sampling: Literal["time", "stride"] = doc("time", "time counts the stride at 30 fps; stride, in a file's frames.")
    stride: Count = doc(4, "Distance between the frames of a view.")

    def is_short(self, seconds: float, view_frames: int) -> bool:
        """Whether a clip is slowed to fill a view, which it is if it lacks over a tenth of a second."""
        return self.sampling == "time" and seconds < view_frames * self.stride / CLOCK - 0.11


class Augment(Section):
    operations: Annotated[int, Field(ge=0, le=15)] = doc(4, "RandAugment draws, each applied half the time.")
    magnitude: Annotated[float, Field(ge=0, le=10)] = doc(7, "RandAugment strength, of 10.")
    min_area: Annotated[float, Field(gt=0, le=1)] = doc(0.08, "Smallest share of the frame that a crop keeps.")
    flip: Share = doc(0.5, "Chance of a mirror image. Use 0 if left and right are different classes.")
    erase: Share = doc(0.25, "Chance of a box of noise.")


class Train(Section):
    mode: Literal["cached", "exact"] = doc("cached", "cached trains on stored tokens; exact, on fresh pixels.")
    epochs: Count = doc(100, "Stage 1.")
    stage2_epochs: Count = doc(35, "Stage 2.")
    cached_epochs: Annotated[float, Field(gt=0, le=1)] = doc(1.0, "Share of those epochs that cached mode runs.")
    batch_size: Count = doc(84, "Clips in a step.")
    lr: Positive = doc(5e-3, "Base rate of stage 1. The peak is lr x batch_size / 256.")
    stage2_lr: Positive = doc(5e-4, "Base rate of stage 2.")
    warmup_epochs: Whole = 5
    weight_decay: Amount = 0.05
    layer_decay: Share = doc(0.75, "The last block's rate, as a share of the head's.")
    drop_path: Annotated[float, Field(ge=0, lt=1)] = doc(0.1, "In the last block; it falls to 0 in the first.")
    repeats: Repeats = doc(2, "Views of each clip in an exact step.")
    label_smoothing: Share = 0.0
    mixup: Amount = doc(0.0, "Beta parameter of mixup on pooled features. 0 is off.")
    precision: Precision = doc("auto", "auto takes bf16 where the hardware has it.")
    compile: bool = doc(False, "Compile the trained block. Needs a C++ compiler, and repays only long stages.")

    def epochs_by_stage(self) -> tuple[int, int]:
        """Those that this mode runs in stages 1 and 2. A half rounds up."""
        share = self.cached_epochs if self.mode == "cached" else 1
        return max(1, int(share * self.epochs + 0.5)), max(1, int(share * self.stage2_epochs + 0.5))


class Cache(Section):
    class_views: Count = doc(1024, "Views that a class's clips share, so rare clips get many.")
    min_views: Count = doc(2, "For each clip.")
    max_views: Annotated[int, Field(ge=1, le=256)] = 8
    plain_views: bool = doc(True, "Store views that are only cropped and flipped. false applies all of `augment`.")
    tokens: Annotated[float, Field(gt=0, le=1)] = doc(0.125, "Share of a view's tokens that is stored and trained on.")
    token_noise: Amount = doc(1.0, "Noise on the tokens in each step, as a share of their spread within a view.")
    step_views: Repeats | None = doc(1, "Views of each clip in a step. null takes train.repeats.")
    disk_gb: Positive = doc(100, "A row whose views need more stops before it starts.")
    memory_gb: Amount = doc(2, "On a CPU, views that fit in this stay in memory. A GPU gives half of its own.")


FORMAT_1_CACHE = {"plain_views": False, "token_noise": 0, "step_views": None}
"""How format 1 trained, in settings that it lacked."""


class Evaluation(Section):
    temporal_views: Annotated[int, Field(ge=1, le=32)] = 5
    spatial_views: Annotated[int, Field(ge=1, le=8)] = 3


class FrozenModel(Section):
    """An entry of `encoders`. In params.yaml, one with no option is just the model's name."""

    model: str = Field(min_length=1)
    frames: Annotated[int, Field(ge=1, le=128)] | None = None
    size: Annotated[int, Field(ge=16, le=512)] | None = None
    layers: Count | None = None
    options: dict[str, Any] = doc({}, "Keyword arguments for your own encoder.")

    @model_serializer
    def _as_written(self) -> Any:
        chosen = {name: value for name, value in vars(self).items() if value}
        return chosen if len(chosen) > 1 else self.model

    @model_validator(mode="wrap")
    @classmethod
    def _from_name(cls, entry: Any, validate: Any) -> Any:
        return validate({"model": entry.strip()} if isinstance(entry, str) else entry)


class Scoring(Section):
    image_model: str = doc("facebook/dinov2-small", "Compares clips with clips, for the filter and the leak check.")
    text_model: str = doc("google/siglip-base-patch16-224", "SigLIP, CLIP or X-CLIP. Compares clips with class names.")
    i3d: str | None = doc(None, "The I3D TorchScript file, for FVD.")
    i3d_sha256: str | None = doc(None, "Its hash. The file holds code, and runs only if this matches.")
    viclip: str | None = doc(None, "A ViCLIP model folder, for the ViCLIP score.")
    run_viclip_code: bool = doc(False, "Agree to run the code in that folder.")


class Filter(Section):
    action: Literal["none", "drop", "weight"] = doc("none", "What to do with poor generated clips.")
    threshold: Share = doc(0.1, "A clip is poor if its quality is below this.")
    refill: Share = doc(0.0, "Share of extra clips to make, to stand in for those dropped.")
    text_weight: Share = doc(0.0, "Weight of the class name in quality. The rest goes to likeness to real clips.")


class Studies(Section):
    classes: Count | list[str] = doc(10, "Classes of table6, writers and presets: their names, or how many.")
    scaling: list[Fill] = doc([0, 50, 100, 200, 330, 500, 750, 990], "Values of B in the scaling table.")
    presets: list[Preset] = doc(["paper", "fast", "turbo"], "Rows of the presets table.")
    stills_model: str = doc("Qwen/Qwen-Image", "The text-to-image model of table4.")
    held_back: Count = doc(5, "Generated clips a class that the forgetting table tests on.")
    writers: dict[Name, dict[str, Any]] = doc(
        {"template": {"writer": "template"}}, "Further rows of the writers table: name, then `prompts` keys."
    )
    backbones: dict[Name, dict[str, Any]] = doc(
        {"vjepa2": {"model": "facebook/vjepa2-vitl-fpc64-256", "size": 256}},
        "Further rows of the backbones table: name, then `backbone` keys.",
    )


class Stage(Section):
    """One run of the training loop. docs/extending.md explains each field."""

    data: Literal["real", "filled", "generated", "repeated", "full"] = "real"
    sampler: Literal["shuffle", "balanced"] = "shuffle"
    loss: str = "ce"
    options: dict[str, Any] = doc({}, "Keyword arguments for your own loss.")
    prior: Literal["real", "seen"] = "real"
    layers: Literal["top", "head"] = "top"
    head: Literal["keep", "reset", "etf"] = "keep"
    mix: Literal["none", "lmr", "synaug"] = "none"
    schedule: Literal["stage1", "stage2", "both", "probe"] = "stage1"
    epochs: Count | None = None
    lr: Positive | None = None
    warmup_epochs: Whole | None = None
    smoothing: Share | None = None
    doubt: Share = 0.0
    feature_penalty: Amount = 0.0


class Method(Section):
    """Stages that each start from the last one's weights, and any correction of the logits at test time."""

    stages: list[Stage] = Field(min_length=1)
    adjust: Literal["none", "additive", "multiplicative"] = "none"
    tau: Amount = 1.0


class OwnRow(Section):
    method: str = "gen2balance"
    set: dict[str, Any] = doc({}, "Overrides on params.yaml, by dotted key.")


class Settings(Section):
    """The whole of params.yaml. It is frozen: `changed` gives a validated copy with other values."""

    B: Fill | None = doc(330, "Clips that a class is filled to. null means the largest class.")
    seeds: list[Whole] = Field(
        default=[0], min_length=1, description="Training seeds. Tables show the mean and spread."
    )
    tables: list[Name] = Field(
        default=["table5"], min_length=1, description="What `dvc repro` and `dvc exp run` build."
    )
    max_gpu_hours: Amount = doc(100, "A run that would generate for longer, failed jobs included, stops.")
    executor: Literal["local", "slurm"] = doc("local", "How DVC's stages run Snakemake: local or slurm.")
    device: Literal["auto", "cpu"] = doc("auto", "With auto, a job that was given a GPU must use it.")
    store: str | None = doc(None, "Where prompts, clips and checkpoints live. null means inside the git directory.")
    encoders: list[FrozenModel] = Field(
        default=[
            FrozenModel(model="google/siglip2-base-patch16-224", frames=2),
            FrozenModel(model="microsoft/xclip-base-patch32"),
            FrozenModel(model="facebook/vjepa2-vitl-fpc64-256"),
        ],
        min_length=1,
        max_length=8,
        description="The frozen models of the best table.",
    )
    dataset: Dataset = Dataset()
    fill: Filling = Filling()
    prompts: Prompts = Prompts()
    generator: Generator = Generator()
    backbone: Backbone = Backbone()
    video: Video = Video()
    augment: Augment = doc(Augment(), "For exact training. Plain cached views take only `flip`.")
    train: Train = Train()
    cache: Cache = Cache()
    evaluation: Evaluation = Evaluation()
    scoring: Scoring = Scoring()
    filter: Filter = Filter()
    studies: Studies = Studies()
    methods: dict[Name, Method] = doc({}, "Your own methods: name, then `stages`.")
    rows: dict[Name, dict[Name, OwnRow]] = doc({}, "Your own rows: table, row, then `method` and `set`.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is listed twice")
        if self.dataset.folds and self.dataset.validation:
            raise ValueError("dataset.folds and dataset.validation are two ways to score: set only one")
        if self.cache.min_views > self.cache.max_views:
            raise ValueError("cache.min_views cannot exceed cache.max_views")
        return self

    def changed(self, overrides: Mapping[str, Any]) -> "Settings":
        """These settings with some dotted keys set."""
        if not overrides:
            return self
        values = self.model_dump()
        for key, value in overrides.items():
            _assign(values, key, copy.deepcopy(value))
        return validated(values)


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    first, dot, rest = key.partition(".")
    if not dot and isinstance(value, dict) and isinstance(values.get(key), dict) and key in _SECTIONS:
        values[key] |= value
    elif not dot:
        values[key] = value
    elif isinstance(inner := values.setdefault(first, {}), dict):
        _assign(inner, rest, value)
    else:
        raise UserError(f"`{first}` is one value, and has no key `{rest}`.")


VIEWING: Any = {"backbone": True, "video": True, "evaluation": True, "train": {"precision"}}
"""The settings that decide how a trained model sees a video."""
_SECTIONS = {name for name, field in Settings.model_fields.items() if isinstance(field.default, Section)}


def validated(values: Any) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            location = ".".join(map(str, fault["loc"]))
            message = fault["msg"].removeprefix("Value error, ")
            got = "" if isinstance(fault["input"], dict) else f" (got {fault['input']!r})"
            faults.append(f"{location}: {message}{got}" if location else f"{message}{got}")
        raise UserError(bullets("The settings are not valid:", faults)) from None


def load(path: Path) -> Settings:
    if not path.is_file():
        raise UserError(f"There is no {path}. Go to a workspace, or make one with `gen2balance init DIR`.")
    values = read_yaml(path)
    if not values:
        raise UserError(f"{path} is empty. Restore it with `git checkout params.yaml`.")
    return validated(values)
