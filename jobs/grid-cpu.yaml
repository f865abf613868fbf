# yaml-language-server: $schema=../schemas/recipe.schema.json
# Sentences of one GRID speaker, on two cores. The network and its training are lipray's defaults.
# One such network knows these clips by heart after 16 epochs, so the rest of the time goes to more of them.
name: grid-cpu
storage: ../runs
task: sentence
data:
  source: ../data/grid/manifest.csv
model:
  members: 5
train:
  epochs: 16
decode:
  grammar: grid.jsgf
