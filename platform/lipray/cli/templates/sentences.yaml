# yaml-language-server: $schema=recipe.schema.json
# Learn to read sentences. Run it with: lipray run recipe.yaml
# Paths are relative to this file. Change a setting for one run with --set train.epochs=5.

name: $name
storage: runs              # crops and models go here: a directory, or s3://bucket/prefix
task: sentence             # sentence spells any text; word picks one of the labels it was taught

data:
  # A row per clip: the video's path, and the text that is spoken in it. Optional columns are
  # split (train, val or test), speaker, and start and end in seconds for a part of a longer video.
  source: manifest.csv
  format: manifest
  split:                   # for rows that name no split
    by: clip               # speaker measures how well people it has never seen are read
    val: 0.1
    test: 0.1
  crop:
    mode: face             # mouth, if the videos show the mouth alone

model:
  members: 5               # networks that vote: fewer errors than 1, for five times the work

train:
  epochs: 20               # suits several hundred clips on a laptop; give fewer clips more

# Knowing what can be said removes many errors:
# decode:
#   grammar: commands.jsgf
