"""With pruning off, the search must agree with brute force, with torch and with KenLM."""

import math
import re

import numpy as np
import pytest

from lipray import BeamDecoder, LiprayError
from lipray.decoding import Guidance
from lipray.decoding.alignment import force_align
from support.needs import missing
from support.scores import brute_force, planted, random_arpa, random_scores, torch_log_prob

EVERYTHING = 10**9


def anything(text):
    return 0.0


def matching(pattern):
    return lambda text: 0.0 if re.fullmatch(pattern, f"{text} ".lstrip()) else -math.inf


def assert_equals_brute_force(seed, guidance, weigh, letters="ab "):
    """`weigh` says, independently, what the guidance adds to a text."""
    labels, blank = list(letters), seed % (len(letters) + 1)
    labels.insert(blank, "-")
    scores = random_scores(seed, 3 + seed % 5, len(labels))
    expected = {}
    for tokens, log_prob in brute_force(scores, blank).items():
        text = " ".join("".join(labels[token] for token in tokens).split())
        if log_prob + weigh(text) > expected.get(text, -math.inf):
            expected[text] = log_prob + weigh(text)

    decoder = BeamDecoder(labels, blank, EVERYTHING, guidance, margin=math.inf)
    found = decoder.decode(scores, n_best=EVERYTHING)
    assert {each.text: each.score for each in found} == pytest.approx(expected, abs=1e-5)
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    for each in found[:10]:
        assert each.score - weigh(each.text) == pytest.approx(
            torch_log_prob(scores, each.tokens, blank), abs=1e-5
        )
    exact = decoder.decode_exact(scores)
    assert [(each.tokens, pytest.approx(each.score)) for each in exact] == [
        (each.tokens, each.score) for each in found[:1]
    ]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("letters", ["abc", "ab "])
def test_plain_search_equals_brute_force(seed, letters):
    assert_equals_brute_force(seed, None, anything, letters)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("guidance", "pattern"),
    [
        (Guidance(words=["a", "ab", "bb"]), "((a|ab|bb) )*"),
        (Guidance(phrases=["a b", "a", "abba", "b aa b"]), "(a b|a|abba|b aa b) "),
        (Guidance(grammar="public <s> = (a | ab) [b] aa*;"), "(a|ab) (b )?(aa )*"),
        (Guidance(grammar="<x> = a | bb; public <s> = <x>+ b; public <t> = ba;"), "((a|bb) )+b |ba "),
        (Guidance(grammar="public <s> = a <s> | a b | <NULL> | b <VOID>;"), "(a )*(a b )?"),
        (Guidance(grammar="public <s> = (a | b | ab)+;", words=["a", "ab", "ba"]), "((a|ab) )+"),
    ],
)
def test_constrained_search_equals_brute_force(seed, guidance, pattern):
    assert_equals_brute_force(seed, guidance, matching(pattern))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("guidance", "pattern"),
    [
        (Guidance(words=["ab", "a", "bcc"]), "((ab|a|bcc)+ )?"),
        (Guidance(grammar="public <s> = a (ab | cc) [c];"), "a(ab|cc)c? "),
    ],
)
def test_a_script_without_spaces_can_be_constrained(seed, guidance, pattern):
    assert_equals_brute_force(seed, guidance, matching(pattern), letters="abc")


@pytest.mark.parametrize("seed", range(10))
def test_boosts_and_bonus_count_once_for_each_whole_word(seed):
    boosts = {"ab": 2.5, "aba": 1.0, "b": -1.5}
    assert_equals_brute_force(
        seed,
        Guidance(boost=boosts, word_bonus=0.7),
        lambda text: sum(0.7 + boosts.get(word, 0) for word in text.split()),
    )


@pytest.fixture
def kenlm_score(tmp_path):
    try:
        import kenlm
    except ImportError:
        missing("kenlm is not installed")

    def load(arpa):
        (tmp_path / "model.arpa").write_text(arpa)
        model = kenlm.Model(str(tmp_path / "model.arpa"))
        return lambda text: model.score(text) * math.log(10)

    return load


@pytest.mark.parametrize("seed", range(10))
def test_search_with_a_language_model_equals_brute_force(seed, kenlm_score):
    words = ["a", "b", "ab", "bba"]
    arpa = random_arpa(seed, words, order=2 + seed % 3)
    score = kenlm_score(arpa)

    def weigh(text):
        unknown_letters = sum(len(word) for word in text.split() if word not in words)
        return 0.8 * (score(text) - unknown_letters * math.log(4)) + 0.5 * len(text.split())

    guidance = Guidance(language_model=arpa, language_model_weight=0.8, word_bonus=0.5)
    assert_equals_brute_force(seed, guidance, weigh)


@pytest.mark.parametrize("order", [2, 3, 5])
def test_language_model_scores_equal_kenlms(order, kenlm_score):
    words = ["bin", "lay", "set", "red", "at", "now"]
    arpa = random_arpa(order, words, order)
    score, rng = kenlm_score(arpa), np.random.default_rng(order)
    labels = ["", *sorted({*" ".join(words)})]
    guidance = Guidance(words=[*words, "tin"], language_model=arpa, language_model_weight=1)
    decoder = BeamDecoder(labels, guidance=guidance)
    for _ in range(100):
        text = " ".join(rng.choice([*words, "tin"], rng.integers(1, 12)))
        best = decoder.decode(planted(text, labels=labels, doubt=1e-30))[0]
        assert (best.text, best.score) == (text, pytest.approx(score(text), abs=1e-4))


@pytest.mark.parametrize("seed", range(20))
def test_forced_alignment_scores_equal_torchs(seed):
    rng = np.random.default_rng(seed)
    scores, tokens = random_scores(seed, 30, 4), rng.integers(1, 4, rng.integers(0, 28))
    log_prob, _ = force_align(np.exp(scores), tokens, 0)
    assert log_prob == pytest.approx(torch_log_prob(scores, tokens.tolist(), 0))


def test_exact_search_gives_up_at_its_bound():
    with pytest.raises(LiprayError, match="max_work=5,000"):
        BeamDecoder(list("-abcd")).decode_exact(np.log(np.full((50, 5), 0.2)), max_work=5000)
