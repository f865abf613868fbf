"""The stored dataset: crop encoding, Arrow schema, commit and read."""
