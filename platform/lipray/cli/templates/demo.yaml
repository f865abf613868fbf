# What `lipray demo` runs. Drawn faces are easy to read, so the network is smaller than the default.
name: demo
data:
  source: manifest.csv
  clips_per_shard: 32
model:
  input: {resize: 36, window: 24}
  frontend: {stem_width: 8, stem_frames: 3, stem_stride: 2, widths: [16, 24]}
  backend: {blocks: 1, reduced: 96}
train:
  epochs: 20
  batch_size: 8
