"""Networks from crops to scores. Sequences are (batch, frames, channels) throughout."""
