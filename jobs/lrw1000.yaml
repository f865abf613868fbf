# yaml-language-server: $schema=../schemas/recipe.schema.json
# LRW-1000 with the settings of the DC-TCN paper. Needs a GPU. We do not hold it, and claim no accuracy on it.
name: lrw1000
storage: ../runs
task: word
data:
  source: ../data/lrw1000  # info/ and images/
  format: lrw1000
  crop: {size: 122, mode: mouth}
model:
  input: {resize: 122, window: 112, normalise: fixed}  # the paper gives no window; this is LRW's share
  frontend: {stem_width: 64, stem_frames: 5, stem_kernel: 7, stem_stride: 2, stem_pool: true,
             widths: [64, 128, 256, 512], depth: 2, spatial: mean}
  backend: {kind: partially_dense, kernels: [3, 5, 7], dilations: [1, 2, 5], growth: 128, reduced: 512, blocks: 4,
            se: true, dropout: 0.2}
  activation: relu
train:
  epochs: 80
  batch_size: 16
  optimiser: adamw
  learning_rate: 1.5e-3  # as the paper states it; for the model before this one, its author gives 1.5e-4
  weight_decay: 0.01
  warmup: 0
  clip_norm: null
  averaging: 0
  augment: {shift: 5, flip: true, variable_length: true, zoom: 0, rotate_degrees: 0, speed: 0, time_masks: 0,
            mixup: 0, splice: 0, nonsense: 0}
