# yaml-language-server: $schema=../schemas/recipe.schema.json
# Twelve phrases of one GRID speaker from ten clips each, on two cores. `lipray init` offers the same model and
# training for a folder per label. Each of the four phrases left out shares both of its words with taught ones.
name: phrases-cpu
storage: ../runs
task: word
data:
  source: ../data/grid
  format: grid
  grid:
    unit: phrase
    phrase_words: [1, 2]
    train_clips_per_label: 10
    labels: [bin green, bin red, bin white, lay blue, lay red, lay white,
             place blue, place green, place white, set blue, set green, set red]
model:
  backend: {blocks: 1, se: false}
train:
  epochs: 45
  batch_size: 12
  augment: {variable_length: true}
