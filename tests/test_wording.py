import pytest

from lipray.wording import counted


@pytest.mark.parametrize(
    ("count", "expected"),
    [(0, "0 GPUs"), (1, "1 GPU"), (1.0, "1 GPU"), (0.5, "0.5 GPUs"), (2_500_000, "2,500,000 GPUs")],
)
def test_a_noun_agrees_with_its_count(count, expected):
    assert counted(count, "GPU") == expected
