"""The grammar and ARPA readers, on generated input."""

import math
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipray import BeamDecoder, LiprayError
from lipray.decoding import Guidance
from lipray.decoding.alphabet import Alphabet
from lipray.decoding.grammar import grammar_language
from lipray.decoding.kneser_ney import estimate, learn_ngrams
from support.properties import mangled, seeded
from support.scores import LABELS, planted, random_arpa

MOST_WORDS = 4
SENTENCES = [words for length in range(MOST_WORDS + 1) for words in product("ab", repeat=length)]


def joined(firsts, seconds):
    return {one + other for one, other in product(firsts, seconds) if len(one + other) <= MOST_WORDS}


def repeated(sentences):
    for _ in range(MOST_WORDS):
        sentences = sentences | joined(sentences, sentences)
    return sentences


def expansions(*rules):
    """JSGF, each with all its sentences of up to MOST_WORDS."""
    leaves = [("a", {("a",)}), ("b", {("b",)}), ('"a b"', {("a", "b")}), ("<NULL>", {()}), ("<VOID>", set())]

    def grown(inner):
        return st.one_of(
            st.builds(lambda x, y: (f"{x[0]} {y[0]}", joined(x[1], y[1])), inner, inner),
            st.builds(lambda x, y: (f"({x[0]} | {y[0]})", x[1] | y[1]), inner, inner),
            st.builds(lambda x, y: (f"(/2/ {x[0]} {{tag}} | /0/ {y[0]})", x[1]), inner, inner),
            inner.map(lambda x: (f"[{x[0]}] /* ; */", x[1] | {()})),
            inner.map(lambda x: (f"({x[0]})+", repeated(x[1]))),
            inner.map(lambda x: (f"({x[0]})*", repeated(x[1]) | {()})),
        )

    return st.recursive(st.sampled_from([*rules, *leaves]), grown, max_leaves=6)


@seeded(100)
@given(step=expansions(), last=expansions(), data=st.data())
def test_a_grammar_allows_exactly_what_it_expands_to(step, last, data):
    loop = "<loop>", joined(repeated(step[1]) | {()}, last[1])
    main, allowed = data.draw(expansions(loop, ("<last>", last[1])))
    text = f"<last> = {last[0]}; // ;\n<loop> = {step[0]} <loop> | <last>;\npublic <main> = {main};"
    language = grammar_language(text, Alphabet(LABELS))
    assert {sentence for sentence in SENTENCES if sentence in language} == allowed


def as_arpa(vocabulary, orders):
    lines = ["\\data\\", *(f"ngram {n}={len(level.words)}" for n, level in enumerate(orders, 1))]
    for n, level in enumerate(orders, 1):
        lines.append(f"\\{n}-grams:")
        for words, log_prob, backoff in sorted(zip(*level, strict=True), key=lambda row: list(row[0])):
            ngram = " ".join(vocabulary[word] for word in words)
            lines.append(f"{log_prob / math.log(10)}\t{ngram}\t{backoff / math.log(10)}")
    return "\n".join([*lines, "\\end\\"])


@seeded(60)
@given(
    sentences=st.lists(st.lists(st.sampled_from(["a", "b", "-1", "é", "a\xa0b", "\\end\\"])), min_size=1),
    order=st.integers(1, 4),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_model_written_as_arpa_is_read_back(sentences, order, line_end):
    arpa = as_arpa(*estimate(sentences, order)).replace("\n", line_end)
    found, learned = Guidance(language_model=arpa).language_model, learn_ngrams(sentences, order)
    assert found.vocabulary == learned.vocabulary
    for ours, theirs in zip(found.automaton, learned.automaton, strict=True):
        for field in ours.dtype.names:
            assert ours[field] == pytest.approx(theirs[field], abs=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "clean", "pieces"),
    [
        (
            "grammar",
            '#JSGF; <b> = /2/ b {t} | "a b"; public <a> = [a] (<b> | a)* <a> | b;',
            '<>()[]{}|*+/";=\\\n ',
        ),
        (
            "language_model",
            random_arpa(0, ["a", "b"], 3),
            [*"-019 \n\\=", "nan", "inf", "e99", " 1e39", "<s>"],
        ),
    ],
    ids=["grammar", "language_model"],
)
@seeded(200)
@given(data=st.data())
def test_mangled_guidance_decodes_or_gives_a_message(kind, clean, pieces, data):
    with suppress(LiprayError):
        guidance = Guidance(**{kind: data.draw(mangled(clean, ["", *pieces]))})
        found = BeamDecoder(LABELS, guidance=guidance).decode(planted("a b"))
        assert all(math.isfinite(each.score) for each in found)
