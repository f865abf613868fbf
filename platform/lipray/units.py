"""The time base that crops, models and decoders share."""

FPS = 25
SECONDS_PER_FRAME = 1 / FPS
