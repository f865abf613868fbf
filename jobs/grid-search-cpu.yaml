# yaml-language-server: $schema=../schemas/recipe.schema.json
# The DC-TCN paper's search in small, on the words of one GRID speaker and two cores.
name: grid-search-cpu
storage: ../runs
task: word
data:
  source: ../data/grid
  format: grid
  grid: {unit: word}
model:
  boundaries: true
  backend: {growth: 16, se: false}
train:
  epochs: 10
  label_smoothing: 0.1
  augment: {variable_length: true}
tune:
  # A whole trial makes nearly two passes over the clips. ASHA compares after 1 and 3 epochs.
  epochs: 9
  epoch_share: 0.2
  stages:
    - space:
        model.backend.kind: {grid: [partially_dense, fully_dense]}
        model.backend.kernels: {grid: [[3], [3, 5, 7]]}
        model.backend.dilations: {grid: [[1], [1, 2], [1, 2, 5]]}
    - space:
        model.backend.kind: {grid: [partially_dense, fully_dense]}
        model.backend.growth: {grid: [16, 32]}
        model.backend.se: {grid: [false, true]}
