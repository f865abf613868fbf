"""Hypothesis with the same examples on every run, and text damaged in small ways."""

from hypothesis import settings
from hypothesis import strategies as st


def seeded(examples):
    return settings(max_examples=examples, deadline=None, derandomize=True, database=None)


@st.composite
def mangled(draw, clean, pieces):
    """`clean`, text or bytes, with a few short stretches replaced by `pieces`, which are likelier than random
    characters to get past a parser's first check."""
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.sampled_from(range(len(clean) + 1)))
        clean = clean[:at] + draw(st.sampled_from(pieces)) + clean[at + draw(st.integers(0, 4)) :]
    return clean
