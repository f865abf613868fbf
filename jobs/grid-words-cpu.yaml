# yaml-language-server: $schema=../schemas/recipe.schema.json
# The 51 words of one GRID speaker, on two cores. As in LRW, a clip is 29 frames centred on the word.
# The network is told the word's boundaries, since a window shows its neighbours too.
name: grid-words-cpu
storage: ../runs
task: word
data:
  source: ../data/grid
  format: grid
  grid: {unit: word}
model:
  boundaries: true
train:
  epochs: 10
  label_smoothing: 0.1
  augment: {variable_length: true}
