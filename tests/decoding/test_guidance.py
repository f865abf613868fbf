import gzip
import re

import numpy as np
import pytest

from lipray import BeamDecoder, LiprayError
from lipray.config.decode import DecodeConfig
from lipray.decoding import Guidance
from lipray.decoding.kneser_ney import learn_ngrams
from lipray.decoding.ngrams import BEGIN
from support.scores import LABELS, planted, random_arpa, random_scores

LIPS_CLOSED = {"p": 0.5, "b": 0.3, "m": 0.2}
COMMANDS = """#JSGF V1.0 UTF-8 en;
grammar com.example.ward;  // a comment
/** Another,
    on two lines. */
<thing> = /5/ water {drink} | /0.5/ "the Green blanket" | /0/ beer;
public <request> = [please] (bring | pass) <thing> (and <thing>)*;
"""
ARPA = random_arpa(0, ["pat", "bat"], order=2)


def decode(scores, **guidance):
    found = BeamDecoder(LABELS, guidance=Guidance(**guidance), normalise=str.lower).decode(scores)
    return found[0].text if found else None


@pytest.mark.parametrize(
    "guidance",
    [
        {"words": ["the", "Mat"]},
        {"phrases": ["the mat", "a pat"]},
        {"grammar": "public <s> = the (mat | cat);"},
        {"language_model": learn_ngrams([["the", "mat"], ["a", "pat"], ["bat"]] * 5, order=2)},
        {"boost": ["mat"]},
        {"words": ["the", "pat"], "boost": {"mat": 2}},
    ],
)
def test_guidance_settles_what_the_lips_leave_open(guidance):
    scores = planted("the ", LIPS_CLOSED, "at")
    assert (decode(scores), decode(scores, **guidance)) == ("the pat", "the mat")


def test_a_language_model_lets_unknown_words_through_and_keeps_them_apart():
    model = learn_ngrams([["the", "mat"]], order=3)
    assert decode(planted("the fox ran"), language_model=model) == "the fox ran"


@pytest.mark.parametrize(
    "guidance", [{"boost": ["fox"]}, {"words": ["the", "fox", "mat"]}, {"phrases": ["the fox", "the mat"]}]
)
def test_a_language_model_without_unk_does_not_rule_out_words_that_the_user_names(guidance):
    closed = "\\data\\\nngram 1=4\n\\1-grams:\n-99 <s>\n-0.5 </s>\n-0.3 the\n-0.7 mat\n\\end\\\n"
    assert decode(planted("the fox"), language_model=closed, **guidance) == "the fox"


@pytest.mark.parametrize("width", [1, 64])
@pytest.mark.parametrize("seed", range(10))
def test_noise_still_gives_a_whole_sentence_of_the_grammar(seed, width):
    decoder = BeamDecoder(LABELS, 0, width, Guidance(grammar=COMMANDS), normalise=str.lower)
    found = decoder.decode(random_scores(seed, 11 + 8 * seed, len(LABELS)))
    thing = "(water|the green blanket)"
    assert found
    assert all(re.fullmatch(f"(please )?(bring|pass) {thing}( and {thing})*", each.text) for each in found)


def test_no_match_is_an_empty_list_only_when_no_sentence_fits():
    assert decode(planted("_____"), phrases=["green"]) is None
    assert decode(planted("______"), phrases=["green"]) == "green"


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ("public <a> = x\n| (y | z;", r"line 2: expected '\)' to close the '\(' of line 2, but found ';'"),
        ("<b> = y\npublic <a> = <b>;", "line 2: expected ';' to end <b> of line 1"),
        ("public <a> = x |;", "line 1: expected a word"),
        ("\n\npublic <a> = x <b>;", "line 3: <b> is not defined"),
        ("public <a> = x;\n<a> = y;", "line 2: <a> is defined twice"),
        ("<a> = x;", "no rule is public"),
        ("", "no rule is public"),
        ("import <other.*>;", "line 1: 'import' is not supported"),
        ("public <a> = x |\n<a> y;", "line 2: <a> may refer to itself only as its last item"),
        (
            "/* one\ntwo */ public <a> =\nroom 101;",
            "line 3: the model cannot spell '101', as it has no label '1'",
        ),
        ("public <a> = x <VOID>;", "allows no sentence"),
        pytest.param(f"public <a> = {'(' * 999}x{')' * 999};", "nested too deeply", id="brackets"),
        pytest.param(
            "public "
            + "".join(f"<r{n}> = {'(' * 49}<r{n + 1}>{')' * 49};" for n in range(5))
            + f"<r5> = {'(' * 40}<r6>{')' * 40}; <r6> = {'[x ' * 49}{']*' * 49};",
            "nested too deeply",
            id="both",
        ),
        pytest.param(
            "public " + "".join(f"<r{n}> = x <r{n + 1}> x;" for n in range(999)) + "<r999> = x;",
            "nested too deeply",
            id="rules",
        ),
        pytest.param(
            "public " + "".join(f"<r{n}> = <r{n + 1}> <r{n + 1}>;" for n in range(40)) + "<r40> = x;",
            "too large",
            id="doubling",
        ),
        pytest.param(f"public <a> = (x | y)* x {'(x | y) ' * 40};", "too large", id="subsets"),
        pytest.param(" " * 1_000_001, "over the limit", id="length"),
    ],
)
def test_a_broken_grammar_is_named(grammar, message):
    with pytest.raises(LiprayError, match=message):
        decode(planted("x"), grammar=grammar)


@pytest.mark.parametrize(
    ("guidance", "message"),
    [
        ({"words": "tea\n\ncafé"}, "words line 3: the model cannot spell 'café'"),
        ({"phrases": ["tea", "a café"]}, "phrases line 2: the model cannot spell 'café'"),
        ({"boost": ["café"]}, "boost: the model cannot spell 'café'"),
        ({"boost": {"tea": float("nan")}}, "boost of 'tea' is nan"),
        ({"words": []}, "words is empty"),
        ({"phrases": ["tea " * 1000] * 2600}, "phrases is over the limit"),
        ({"words": ["tea"], "phrases": ["milk"]}, "allows no sentence"),
        ({"language_model": "tea\nmilk"}, "not in ARPA format"),
        ({"language_model": ARPA[: ARPA.rindex("\n-")]}, r"promises \d+ 2-grams but holds"),
        ({"language_model": ARPA.replace("\t<s>", "\t<s> a b", 1)}, "line 7: .* is no 1-gram"),
        ({"language_model": re.sub(r"(\t<s>)(\t\S+)?", r"\1\t1e39", ARPA, count=1)}, "is no 1-gram"),
        ({"language_model": random_arpa(0, ["чай"], order=2)}, "can spell only 0 of its 1 words"),
        ({"language_model": learn_ngrams([["чай"], ["да"]] * 99 + [["x"]], 1)}, "can spell only 1 of its 3"),
    ],
)
def test_other_broken_guidance_is_named(guidance, message):
    with pytest.raises(LiprayError, match=message):
        decode(planted("x"), **guidance)


def test_files_as_windows_saves_them_read_like_clean_ones(tmp_path):
    def saved(name, text, pack=bytes):
        (tmp_path / name).write_bytes(pack(text.replace("\n", "\r\n").encode("utf-8-sig")))
        return str(tmp_path / name)

    texts = {"words": "pass\nwater\n\n", "phrases": "pass water\n", "grammar": COMMANDS}
    paths = {name: saved(name, text) for name, text in texts.items()}
    config = DecodeConfig(**paths, language_model=saved("model.arpa.gz", ARPA, gzip.compress))
    files = {name: tmp_path / name for name in texts}
    results = [
        BeamDecoder(LABELS, guidance=guidance, normalise=str.lower).decode(planted("pas_s water"))
        for guidance in (
            Guidance(**texts, language_model=ARPA),
            Guidance.from_config(config),
            Guidance(**files, language_model=tmp_path / "model.arpa.gz"),
            Guidance(**{name: file.read_text("utf-8") for name, file in files.items()}, language_model=ARPA),
        )
    ]
    assert results == results[:1] * 4
    assert results[0][0].text == "pass water"


@pytest.mark.parametrize(
    "written",
    [
        "The format is:\n\\1-grams:\np_1 wd_1 bo_wt_1\nend mark: \\end\\\n\n" + ARPA,
        ARPA + "Made by our toolkit.\n",
        ARPA.replace("s>", "S>").replace("<unk>", "<UNK>"),
        re.sub(r"\S+\t<s>(?! )", "1.2e-08\t<s>", ARPA),
    ],
    ids=["preamble", "postscript", "capital-markers", "rounded-above-zero"],
)
def test_arpa_files_as_toolkits_write_them_score_like_clean_ones(written):
    first, second = (
        BeamDecoder(LABELS, guidance=Guidance(language_model=text)).decode(planted("pat bat"))
        for text in (ARPA, written)
    )
    assert written != ARPA
    assert first == second


def test_a_comment_ends_at_any_kind_of_line_end():
    assert decode(planted("tea"), grammar="public <a> = milk; // or\rpublic <b> = tea;") == "tea"


def test_a_list_past_the_limit_is_not_read_to_its_end(tmp_path):
    (tmp_path / "words.gz").write_bytes(gzip.compress(b"tea\n" * 3_000_000, 1) + b"never reached")
    with pytest.raises(LiprayError, match=r"words\.gz is over the limit of 10,000,000 characters"):
        Guidance(words=tmp_path / "words.gz")


def test_an_unreadable_file_is_named(tmp_path):
    (tmp_path / "wide.txt").write_text("tea", encoding="utf-16")
    with pytest.raises(LiprayError, match=r"words: .*wide\.txt is not UTF-8"):
        Guidance.from_config(DecodeConfig(words=str(tmp_path / "wide.txt")))
    with pytest.raises(LiprayError, match="give the ARPA file, not a binary model"):
        Guidance(language_model=tmp_path / "wide.txt")
    with pytest.raises(LiprayError, match=r"grammar: .*absent\.jsgf \(no such file\)"):
        Guidance.from_config(DecodeConfig(grammar=str(tmp_path / "absent.jsgf")))


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_learned_model_sums_to_one_after_every_history(order):
    rng = np.random.default_rng(order)
    model = learn_ngrams([rng.choice(list("abcde"), rng.integers(0, 6)).tolist() for _ in range(30)], order)
    states, arcs = model.automaton

    def next_word(state):
        fallback, backoff = states[state][["fallback", "fallback_weight"]]
        probs = next_word(fallback) * np.exp(backoff) if fallback >= 0 else np.zeros(len(model.vocabulary))
        own = arcs[states["first_arc"][state] : states["first_arc"][state + 1]]
        probs[own["symbol"]] = np.exp(own["weight"])
        return probs

    totals = [np.delete(next_word(state), BEGIN).sum() for state in range(len(states) - 1)]
    assert totals == pytest.approx([1] * len(totals), abs=1e-5)
