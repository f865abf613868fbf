# yaml-language-server: $schema=../schemas/recipe.schema.json
# Sentences of LRS3, on GPUs. A starting point: we do not hold LRS3, so nothing here is tuned on it.
name: lrs3
storage: ../runs
task: sentence
data:
  source: ../data/lrs3  # pretrain/, trainval/ and test/
  format: lrs3
  split: {val: 0.02, by: recording}
model:
  input: {resize: 96, window: 88, normalise: fixed}
  frontend: {stem_width: 64, stem_frames: 5, stem_kernel: 7, stem_stride: 2, stem_pool: true,
             widths: [64, 128, 256, 512], depth: 2, spatial: mean}
  backend: {kind: partially_dense, kernels: [3, 5, 7], dilations: [1, 2, 5], growth: 128, reduced: 512, blocks: 4,
            se: true, dropout: 0.2}
  activation: silu
train:
  epochs: 60
  batch_size: 32
  optimiser: adamw
  learning_rate: 1e-3
  weight_decay: 0.03
  augment: {shift: 4, flip: true, speed: 0.1, time_masks: 4, time_mask_frames: 10, mixup: 0}
