# yaml-language-server: $schema=recipe.schema.json
# Learn to tell words or phrases apart. Run it with: lipray run recipe.yaml
# Paths are relative to this file. Change a setting for one run with --set train.epochs=5.

name: $name
storage: runs              # crops and models go here: a directory, or s3://bucket/prefix
task: word                 # picks one of the labels it was taught

data:
  # A folder per label, named after what is said, with about ten videos of it or more.
  source: .
  format: folders
  split:                   # the shares of each label that are held out
    val: 0.1
    test: 0.1
  crop:
    mode: face             # mouth, if the videos show the mouth alone

model:
  backend: {blocks: 1, se: false}    # a phrase is short, and there are few clips to learn from

train:
  epochs: 45
  batch_size: 12
  augment: {variable_length: true}   # clips may start and end a little earlier or later
