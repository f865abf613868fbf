# yaml-language-server: $schema=../schemas/recipe.schema.json
# LRW with the settings of the DC-TCN paper. Needs a GPU. We do not hold LRW, and claim no accuracy on it.
name: lrw
storage: ../runs
task: word
data:
  source: ../data/lrw  # WORD/{train,val,test}/*.mp4, or the authors' .npz crops
  format: lrw
  lrw: {boundaries: true}  # so that variable length never cuts the word; the network is not told
model:
  input: {resize: 96, window: 88, normalise: fixed}
  frontend: {stem_width: 64, stem_frames: 5, stem_kernel: 7, stem_stride: 2, stem_pool: true,
             widths: [64, 128, 256, 512], depth: 2, spatial: mean}
  backend: {kind: partially_dense, kernels: [3, 5, 7], dilations: [1, 2, 5], growth: 128, reduced: 512, blocks: 4,
            se: true, dropout: 0.2}
  activation: relu
train:
  epochs: 80
  batch_size: 32
  optimiser: adamw
  learning_rate: 3e-4
  weight_decay: 0.01
  warmup: 0
  clip_norm: null
  averaging: 0
  augment: {shift: 4, flip: true, variable_length: true, zoom: 0, rotate_degrees: 0, speed: 0, time_masks: 0,
            mixup: 0, splice: 0, nonsense: 0}
