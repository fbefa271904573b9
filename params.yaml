B: 330                                # Clips that a class is filled to. null means the largest class.
seeds: [0]                            # Training seeds. Tables show the mean and spread.
tables: [table5]                      # What `dvc repro` and `dvc exp run` build.
max_gpu_hours: 12000                  # A run that would generate for longer, failed jobs included, stops.
executor: local                       # How DVC's stages run Snakemake: local or slurm.
device: auto                          # With auto, a job that was given a GPU must use it.
store: null                           # Where prompts, clips and checkpoints live. null means inside the git directory.
encoders:                             # The frozen models of the best table.
  - {model: google/siglip2-large-patch16-256, frames: 8}
  - {model: facebook/vjepa2-vitl-fpc64-256, frames: 16, size: 256}

dataset:
  name: k100-lt                       # Names the collections of generated clips. A new name starts them afresh.
  benchmark: k100-lt                  # Takes its classes, counts and groups.
  train: null                         # A folder with a subfolder for each class, or a list file.
  test: null                          # The same. null takes train's own test part, or holds a fifth of it out.
  full: null                          # The training set before it was cut to a long tail, for the ce-full row.
  root: null                          # Where a list's paths start. null means the list's own folder.
  classes: null                       # Names for numeric labels, if they do not lie beside the list.
  label_column: null                  # The list's column of classes, if it has another title or several.
  descriptions: null                  # A table of class,description; or `profiles`, for the writer's definitions.
  skip_unreadable: false              # Leave out unreadable and missing videos instead of stopping.
  ratio: null                         # Cut to a long tail with this largest/smallest ratio.
  popularity: null                    # Captions or a class,count table: the least mentioned classes become rare.
  validation: 0                       # Score on val clips, or this share of train.
  folds: null                         # Score on every clip of train, in this many folds.
  final_fit: false                    # Train each row's model again on the scored clips too, for predict and export.
  look_alikes: true                   # Keep clips of no known source on one side of a split if they look alike.
  seed: 0                             # Seeds the splits above.

fill:
  budget: null                        # The most clips to make, spent in rounds where they help. null fills all to B.
  classes: {}                         # A target size for single classes, in place of B.

prompts:
  writer: gemini                      # gemini, openai, local, template, or your own as FILE.py:NAME.
  options: {}                         # Keyword arguments for your own writer.
  model: gemini-3.8-flash             # The writer's model. Changing it keeps the prompts already written.
  tier: exemplars                     # naive, diversity, profile or exemplars.
  send_videos: true                   # Whether five training clips a class (more if blocked) may be sent away.
  context: ''                         # What all your footage looks like. It starts new prompts.
  axes: {}                            # Your own values for an axis of variety, or `off`. They start new prompts.
  file: null                          # A table of class,prompt. Your prompts come before the writer's.
  label: ''                           # A new label starts new prompts, and so new clips.
  base_url: null                      # The server of the openai writer, or a proxy for Gemini.
  concurrency: 16                     # Requests in flight.
  requests_per_minute: 900            # The writer's rate limit.
  timeout: 300                        # Seconds to wait for a reply.

generator:
  backend: diffusers                  # diffusers, stills, pool, sketch, or your own as FILE.py:NAME.
  options: {}                         # Keyword arguments for your own generator.
  model: Wan-AI/Wan2.1-T2V-14B-Diffusers # A hub id or a folder. Its last name identifies it, so a local copy keeps the clips.
  preset: paper                       # paper, fast, or turbo, which is cheapest and runs turbo_model.
  turbo_model: FastVideo/FastWan2.1-T2V-1.3B-Diffusers # The turbo preset's hub id or folder. Every other preset runs `model`.
  tiny_decoder: lightx2v/Autoencoders/taew2_1.safetensors # Decodes turbo's clips if it agrees with the model's own decoder; or none.
  offload: none                       # blocks streams the model from main memory, for a small GPU.
  pool: null                          # A folder of class folders or a list file, for the pool backend.
  publish_pool: false                 # Whether the pool's videos are versioned and pushed, like generated clips.
  label: ''                           # A new label starts new clips from the same prompts.
  seed: 0                             # Mixed into the seed of each clip not yet made.
  width: null                         # null, here and below, takes the preset's value.
  height: null
  frames: null
  fps: null
  steps: null
  guidance: null
  shift: null
  negative_prompt: null
  lora: null                          # A safetensors file, OWNER/REPO/FILE on the hub, or none to drop the preset's.

backbone:
  model: MCG-NJU/videomae-base        # A hub id or a folder: VideoMAE, V-JEPA 2, DINOv2 or ViT.
  frames: 16                          # Frames in a view.
  size: 224                           # Side of a view in pixels. VideoMAE keeps its own.
  layers: null                        # Keep only the first blocks. null keeps all.

video:
  reader: pyav                        # pyav or decord.
  sampling: stride                    # time counts the stride at 30 fps; stride, in a file's frames.
  stride: 4                           # Distance between the frames of a view.

augment:                              # For exact training. Plain cached views take only `flip`.
  operations: 4                       # RandAugment draws, each applied half the time.
  magnitude: 7                        # RandAugment strength, of 10.
  min_area: 0.08                      # Smallest share of the frame that a crop keeps.
  flip: 0.5                           # Chance of a mirror image. Use 0 if left and right are different classes.
  erase: 0.25                         # Chance of a box of noise.

train:
  mode: cached                        # cached trains on stored tokens; exact, on fresh pixels.
  epochs: 100                         # Stage 1.
  stage2_epochs: 35                   # Stage 2.
  cached_epochs: 0.5                  # Share of those epochs that cached mode runs.
  batch_size: 84                      # Clips in a step.
  lr: 0.005                           # Base rate of stage 1. The peak is lr x batch_size / 256.
  stage2_lr: 0.0005                   # Base rate of stage 2.
  warmup_epochs: 5
  weight_decay: 0.05
  layer_decay: 0.75                   # The last block's rate, as a share of the head's.
  drop_path: 0.1                      # In the last block; it falls to 0 in the first.
  repeats: 2                          # Views of each clip in an exact step.
  label_smoothing: 0
  mixup: 0                            # Beta parameter of mixup on pooled features. 0 is off.
  precision: auto                     # auto takes bf16 where the hardware has it.
  compile: false                      # Compile the trained block. Needs a C++ compiler, and repays only long stages.

cache:
  class_views: 1024                   # Views that a class's clips share, so rare clips get many.
  min_views: 2                        # For each clip.
  max_views: 8
  plain_views: true                   # Store views that are only cropped and flipped. false applies all of `augment`.
  tokens: 0.125                       # Share of a view's tokens that is stored and trained on.
  token_noise: 1                      # Noise on the tokens in each step, as a share of their spread within a view.
  step_views: 1                       # Views of each clip in a step. null takes train.repeats.
  disk_gb: 100                        # A row whose views need more stops before it starts.
  memory_gb: 2                        # On a CPU, views that fit in this stay in memory. A GPU gives half of its own.

evaluation:
  temporal_views: 5
  spatial_views: 3

scoring:
  image_model: facebook/dinov2-small  # Compares clips with clips, for the filter and the leak check.
  text_model: google/siglip-base-patch16-224 # SigLIP, CLIP or X-CLIP. Compares clips with class names.
  i3d: null                           # The I3D TorchScript file, for FVD.
  i3d_sha256: null                    # Its hash. The file holds code, and runs only if this matches.
  viclip: null                        # A ViCLIP model folder, for the ViCLIP score.
  run_viclip_code: false              # Agree to run the code in that folder.

filter:
  action: none                        # What to do with poor generated clips.
  threshold: 0.1                      # A clip is poor if its quality is below this.
  refill: 0                           # Share of extra clips to make, to stand in for those dropped.
  text_weight: 0                      # Weight of the class name in quality. The rest goes to likeness to real clips.

studies:
  classes: 10                         # Classes of table6, writers and presets: their names, or how many.
  scaling: [0, 50, 100, 200, 330, 500, 750, 990] # Values of B in the scaling table.
  presets: [paper, fast, turbo]       # Rows of the presets table.
  stills_model: Qwen/Qwen-Image       # The text-to-image model of table4.
  held_back: 5                        # Generated clips a class that the forgetting table tests on.
  writers:                            # Further rows of the writers table: name, then `prompts` keys.
    template:
      writer: template
  backbones:                          # Further rows of the backbones table: name, then `backbone` keys.
    vjepa2:
      model: facebook/vjepa2-vitl-fpc64-256
      size: 256

methods: {}                           # Your own methods: name, then `stages`.
rows: {}                              # Your own rows: table, row, then `method` and `set`.
