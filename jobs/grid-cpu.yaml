# yaml-language-server: $schema=../schemas/recipe.schema.json
# Sentences of one GRID speaker, on two cores. The network and its training are lipray's defaults.
name: grid-cpu
storage: ../runs
task: sentence
data:
  source: ../data/grid/manifest.csv
decode:
  grammar: grid.jsgf
