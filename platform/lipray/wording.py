"""Phrases that messages and reports share."""


def counted(count: float, noun: str) -> str:
    """Such as "1 clip", "1,200 clips" or "0.5 GPUs"."""
    return f"{count:,.12g} {noun}{'' if count == 1 else 's'}"
