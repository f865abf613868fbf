# ruff: noqa: RUF001
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipray.config.data import TextConfig
from lipray.text import normalise
from support.properties import seeded


@pytest.mark.parametrize(
    ("typed", "spelt"),
    [
        ("  Good\tmorning,\u00a0Anna!\n", "good morning anna"),
        ("‘Don’t,’ she said", "don't she said"),
        ("well-known thank_you", "well known thank you"),
        ("3.5% of 1,000 at 10:30.", "3.5% of 1,000 at 10:30"),
        ("007 NULL", "007 null"),
        ("Cafe\u0301 Straße", "café straße"),
        ("\u0130yi", "iyi"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("น้ำ", "น้ำ"),
        ("می\u200cخواهم", "می\u200cخواهم"),
        ("\u200fمَرْحَبًا؟", "مَرْحَبًا"),
        ("你好\uff0c世界。", "你好 世界"),
        ("\uff2f\uff2b \ufb01ne so\u00adft", "ok fine soft"),
        ("\u1112\u1161\u11ab", "한"),
    ],
)
def test_text_gets_one_spelling(typed, spelt):
    assert normalise(typed, TextConfig()) == spelt


def test_case_and_punctuation_can_be_kept():
    assert normalise(" Yes,  Sir! ", TextConfig(lowercase=False)) == "Yes Sir"
    assert normalise(" Yes,  Sir! ", TextConfig(strip_punctuation=False)) == "yes, sir!"


@seeded(500)
@given(
    st.text()
    | st.text("aIJ1'’.,_ =\u0130\u0301\u0307\u030c\u0338\u03a3\u0149\u200b\uff07\uff9e\ufe70\u30ab"),
    st.builds(TextConfig, lowercase=st.booleans(), strip_punctuation=st.booleans()),
)
def test_normalising_again_changes_nothing(text, config):
    once = normalise(text, config)
    assert normalise(once, config) == once
