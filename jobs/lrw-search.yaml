# yaml-language-server: $schema=../schemas/recipe.schema.json
# The DC-TCN paper's search on LRW, for both kinds of block. Needs GPUs. We do not hold LRW.
# The paper trained every candidate to the end: --set tune.asha=false
name: lrw-search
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
  backend: {kind: partially_dense, kernels: [3, 5, 7], dilations: [1, 2, 5], growth: 64, reduced: 512, blocks: 4,
            se: false, dropout: 0.2}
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
tune:
  stages:
    # K and D, at growth 64 without SE. The paper's best were [3, 5, 7] and [1, 2, 5]; their rivals here are ours.
    - space:
        model.backend.kind: {grid: [partially_dense, fully_dense]}
        model.backend.kernels: {grid: [[3, 5], [3, 5, 7]]}
        model.backend.dilations: {grid: [[1, 2], [1, 4], [1, 2, 3], [1, 2, 5]]}
    - space:
        model.backend.kind: {grid: [partially_dense, fully_dense]}
        model.backend.growth: {grid: [64, 128]}
        model.backend.se: {grid: [false, true]}
