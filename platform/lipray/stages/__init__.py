"""The stages of a job, distributed by Ray."""
