# yaml-language-server: $schema=../schemas/recipe.schema.json
# LRW with the architecture and settings that the DC-TCN authors released after the paper. Needs a GPU.
# For their model with word boundaries: --set model.boundaries=true --set train.augment.variable_length=false
name: lrw-released
storage: ../runs
task: word
data:
  source: ../data/lrw
  format: lrw
  lrw: {boundaries: true}
model:
  input: {resize: 96, window: 88, normalise: fixed}
  frontend: {stem_width: 64, stem_frames: 5, stem_kernel: 7, stem_stride: 2, stem_pool: true,
             widths: [64, 128, 256, 512], depth: 2, spatial: mean}
  backend: {kind: released, kernels: [3, 5, 7], dilations: [1, 2, 5], growth: 128, reduced: 512, blocks: 4,
            se: true, dropout: 0.2}
  activation: silu
train:
  epochs: 80
  batch_size: 32
  optimiser: adamw
  learning_rate: 3e-4
  weight_decay: 0.01
  warmup: 0
  clip_norm: null
  averaging: 0
  augment: {shift: 4, flip: true, variable_length: true, zoom: 0, rotate_degrees: 0, speed: 0, time_masks: 1,
            time_mask_frames: 14, mixup: 0.4, splice: 0, nonsense: 0}
