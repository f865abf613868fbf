# yaml-language-server: $schema=../schemas/recipe.schema.json
# Adapts the model of grid-cpu.yaml to a few dozen sentences of another GRID speaker, on two cores.
name: new-speaker-cpu
storage: ../runs
task: sentence
data:
  source: ../data/grid-new-speaker/manifest.csv
train:
  init_from: ../runs/models/grid-cpu
  epochs: 60
  batch_size: 8
  learning_rate: 1e-3  # a quarter of the usual, so that words which the new clips lack are not forgotten
decode:
  grammar: grid.jsgf
