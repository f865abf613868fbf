# yaml-language-server: $schema=../schemas/recipe.schema.json
# Sentences of all GRID speakers, on a GPU. First: lipray fetch grid --speakers all --out data/grid
# To test on speakers that the model has never seen: --set data.grid.unseen_speakers=true
name: grid
storage: ../runs
task: sentence
data:
  source: ../data/grid
  format: grid
  split: {val: 0.02, test: 0.1}
model:
  input: {resize: 96, window: 72, normalise: motion}
  frontend: {stem_width: 64, stem_frames: 5, stem_kernel: 7, stem_stride: 2, stem_pool: true,
             widths: [64, 128, 256, 512], depth: 2, spatial: mean}
  backend: {kind: partially_dense, kernels: [3, 5], dilations: [1, 2], growth: 128, reduced: 512, blocks: 3,
            se: true, dropout: 0.2}
  activation: silu
train:
  epochs: 40
  batch_size: 32
  optimiser: adamw
  learning_rate: 1e-3
  augment: {shift: 4, flip: true}
decode:
  grammar: grid.jsgf
