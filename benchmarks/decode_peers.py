"""Times one of the other CTC decoders on one case, for decode.py. Runs in their environment, without lipray.

Each gets its input ready in the form that it wants, outside the timing, and prunes as pyctcdecode does by
default: tokens under e^-5 and prefixes 10 behind the best.
"""

import json
import math
import sys
import time
from itertools import groupby

import numpy as np

TOKEN_FLOOR, MARGIN = -5.0, 10.0
MIN_SECONDS = 0.25


def fast_ctc_decode(labels, width, guidance):
    from fast_ctc_decode import beam_search

    return np.exp, lambda probs: beam_search(probs, labels, width, math.exp(TOKEN_FLOOR))[0]


def ctc_beam_decoder(labels, width, guidance):
    from ctc_beam_decoder import build_ctcdecoder

    return _like_pyctcdecode(build_ctcdecoder, labels, width, guidance)


def pyctcdecode(labels, width, guidance):
    from pyctcdecode import build_ctcdecoder

    return _like_pyctcdecode(build_ctcdecoder, labels, width, guidance)


def _like_pyctcdecode(build, labels, width, guidance):
    arguments = [guidance[key] for key in ("arpa", "words", "weight", "bonus")] if guidance else []
    decoder = build(labels, *arguments)
    return np.asarray, lambda scores: decoder.decode(scores, beam_width=width)


def flashlight_text(labels, width, guidance):
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    space, ctc = labels.index(" "), fl.CriterionType.CTC
    # It prunes tokens by rank only. Under a word list the best few may all be forbidden, so it gets more.
    if guidance:
        words = Dictionary([*guidance["words"], "<unk>"])
        model, trie = KenLM(guidance["arpa"], words), fl.Trie(len(labels), space)
        for index, word in enumerate(guidance["words"]):
            trie.insert([*map(labels.index, word), space], index, model.score(model.start(True), index)[1])
        trie.smear(fl.SmearingMode.MAX)
        weight, bonus = guidance["weight"] * math.log(10), guidance["bonus"]
        options = fl.LexiconDecoderOptions(width, 10, MARGIN, weight, bonus, -math.inf, 0, True, ctc)
        decoder = fl.LexiconDecoder(options, trie, model, space, 0, len(guidance["words"]), [], False)
    else:
        options = fl.LexiconFreeDecoderOptions(width, 5, MARGIN, 0, 0, True, ctc)
        decoder = fl.LexiconFreeDecoder(options, fl.ZeroLM(), space, 0, [])

    def decode(scores):
        best = max(decoder.decode(scores.ctypes.data, *scores.shape), key=lambda result: result.score)
        return "".join(labels[token] for token, _ in groupby(best.tokens))

    return np.ascontiguousarray, decode


PEERS = {
    "fast-ctc-decode": fast_ctc_decode,
    "ctc-beam-decoder": ctc_beam_decoder,
    "pyctcdecode": pyctcdecode,
    "flashlight-text": flashlight_text,
}


def timed(decode, inputs):
    """Milliseconds for each input in the fastest pass over them all, and the texts."""
    passes = []
    while sum(passes) < MIN_SECONDS:
        start = time.perf_counter()
        texts = [decode(scores) for scores in inputs]
        passes.append(time.perf_counter() - start)
    return 1000 * min(passes) / len(inputs), [" ".join(text.split()) for text in texts]


if __name__ == "__main__":
    job = json.load(sys.stdin)
    prepare, decode = PEERS[job["peer"]](job["labels"], job["width"], job["guidance"])
    json.dump(timed(decode, [prepare(scores) for scores in np.load(job["inputs"]).values()]), sys.stdout)
