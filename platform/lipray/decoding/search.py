"""The search core: CTC prefix beam search through a guide, compiled by Numba.

It works on probabilities, rescaled now and then, so that summing over alignments costs no logarithms.
Adding 0 to a 32-bit field widens it: Numba would otherwise compile each callee once for each width.
"""

import math
from typing import NamedTuple

import numpy as np

from lipray.decoding.automaton import NONE
from lipray.decoding.compiled import allocating_kernel, helper, kernel
from lipray.decoding.guide import Guide

PREFIX = np.dtype(
    [
        ("hash", np.uint64),  # of all its tokens, and so its identity
        ("parent_hash", np.uint64),
        ("ending", np.uint64),  # its last four tokens
        ("blank", np.float64),  # the weight of its alignments that end in a blank
        ("label", np.float64),  # and of those that end in its last token
        ("gain", np.float64),  # the guide's factor for that token
        ("token", np.int32),
        ("spelling", np.int32),  # the guide's two states
        ("history", np.int32),
        ("link", np.int32),  # its row of the trail; while it is only a candidate, ~ its parent's row
    ]
)
RECOMBINE_FRAMES = 4
JUST_UNDER = 1 - 1e-9
RESCALE_BEYOND = 1e20


class _Space(NamedTuple):
    """The memory that a search works in."""

    beam: np.ndarray
    pool: np.ndarray
    """The candidates for the next beam."""
    table: np.ndarray
    """Rows of the beam, by hash."""
    spare: np.ndarray
    keys: np.ndarray
    tokens: np.ndarray


@helper
def _follow(states: np.ndarray, arcs: np.ndarray, state: int, symbol: int) -> tuple[int, float]:
    """The arc that `symbol` takes from `state` or its fallbacks, or NONE, and the weight of going there."""
    weight = 0.0
    while state != NONE:
        low, stop = states[state]["first_arc"] + 0, states[state + 1]["first_arc"] + 0
        if low + symbol < stop and arcs[low + symbol]["symbol"] == symbol:  # a state with every symbol
            return low + symbol, weight + arcs[low + symbol]["weight"]
        count = stop - low
        while count > 1:
            half = count >> 1
            low += half if arcs[low + half]["symbol"] <= symbol else 0
            count -= half
        if count and arcs[low]["symbol"] == symbol:
            return low, weight + arcs[low]["weight"]
        weight += states[state]["fallback_weight"]
        state = states[state]["fallback"] + 0
    return NONE, -math.inf


@kernel
def advance(guide: Guide, spelling: int, history: int, token: int) -> tuple[int, int, float, bool]:
    """The guide's states after a token, its log weight (-inf if forbidden), and whether it ended a word."""
    arc, weight = _follow(guide.spelling_states, guide.spelling_arcs, spelling, token)
    if arc == NONE:
        return spelling, history, weight, False
    word = guide.spelling_arcs[arc]["word"] + 0
    if word != NONE:
        ngram, log_prob = _follow(guide.ngram_states, guide.ngram_arcs, history, word)
        history = guide.ngram_arcs[ngram]["target"]
        weight += guide.ngram_weight * log_prob
    return guide.spelling_arcs[arc]["target"] + 0, history, weight, word != NONE


@kernel
def final_weight(guide: Guide, spelling: int, history: int) -> float:
    """The log weight of stopping here; -inf in the middle of a sentence."""
    weight = 0.0
    if guide.separator != NONE:
        spelling, history, weight, _ = advance(guide, spelling, history, guide.separator)
    return weight + advance(guide, spelling, history, guide.end)[2]


@helper
def _slot(table: np.ndarray, mask: int, beam: np.ndarray, key: np.uint64) -> int:
    """Where the hash table has the beam's row with this hash, or the NONE where it would go."""
    slot = np.int64(key >> np.uint64(32)) & mask
    while table[slot] != NONE and beam[table[slot]]["hash"] != key:
        slot = (slot + 1) & mask
    return int(slot)


@helper
def _mix(key: np.uint64, value: int) -> np.uint64:
    key = (key + np.uint64(value + 1)) * np.uint64(0x9E3779B97F4A7C15)
    return key ^ (key >> np.uint64(29))


@helper
def _keep_best(
    pool: np.ndarray, count: int, width: int, floor: float, spare: np.ndarray
) -> tuple[int, float]:
    """Packs the at most `width` best prefixes above `floor` at the front. Gives their count and new floor."""
    above = 0
    for row in range(count):
        spare[above] = total = pool[row]["blank"] + pool[row]["label"]
        above += total > floor
    ties = 0
    if above > width:
        low, high, rank = 0, above - 1, width - 1
        while low < high:  # quickselect, as np.partition takes seconds to compile
            pivot, left, right = spare[rank], low, high
            while left <= right:
                while spare[left] > pivot:
                    left += 1
                while spare[right] < pivot:
                    right -= 1
                if left <= right:
                    spare[left], spare[right] = spare[right], spare[left]
                    left, right = left + 1, right - 1
            low, high = left if right < rank else low, right if rank < left else high
        floor = spare[rank]
        for row in range(width):
            ties += spare[row] == floor
    kept = 0
    for row in range(count):
        total = pool[row]["blank"] + pool[row]["label"]
        tied = ties > 0 and total == floor
        pool[kept] = pool[row]
        kept += (total > floor) | tied
        ties -= tied
    return kept, floor


@helper
def _recombine(pool: np.ndarray, count: int, n_best: int, keys: np.ndarray, totals: np.ndarray) -> None:
    """Prefixes that differ only long ago share their future, so all but the best few can be dropped.
    Otherwise they fill the beam on long input, and leave no room for doubts about the present."""
    for row in range(count):
        keys[row] = _mix(_mix(pool[row]["ending"], pool[row]["spelling"] + 0), pool[row]["history"] + 0)
        totals[row] = pool[row]["blank"] + pool[row]["label"]
    for row in range(count):
        better = 0
        for other in range(count):
            ahead = (totals[other] > totals[row]) | ((totals[other] == totals[row]) & (other < row))
            better += (keys[other] == keys[row]) & ahead
        if better >= n_best:
            pool[row]["blank"] = pool[row]["label"] = 0.0


@helper
def _index(beam: np.ndarray, count: int, table: np.ndarray) -> int:
    """Enters the beam in no more of the hash table than it needs, and gives the mask of that part."""
    mask = 7
    while mask < 4 * count - 1:
        mask = 2 * mask + 1
    for slot in range(mask + 1):
        table[slot] = NONE
    for row in range(count):
        table[_slot(table, mask, beam, beam[row]["hash"])] = row
    return mask


@helper
def _stay(
    space: _Space, count: int, mask: int, probs: np.ndarray, guide: Guide, frames_left: int
) -> tuple[float, float]:
    """Carries each prefix over a frame into the pool, with what it gains from its parent in the beam.
    Gives the best and worst weights."""
    beam, pool, table = space.beam, space.pool, space.table
    best, worst = 0.0, math.inf
    for row in range(count):
        old = beam[row]
        label = old["label"]
        parent_row = table[_slot(table, mask, beam, old["parent_hash"])]
        if parent_row != NONE:
            parent = beam[parent_row]
            label += (parent["blank"] + parent["label"] * (parent["token"] != old["token"])) * old["gain"]
        can_finish = guide.spelling_states[old["spelling"]]["frames_needed"] <= frames_left
        pool[row] = old
        pool[row]["blank"] = (old["blank"] + old["label"]) * probs[guide.blank] * can_finish
        pool[row]["label"] = label * probs[old["token"]] * can_finish
        total = pool[row]["blank"] + pool[row]["label"]
        best, worst = max(best, total), min(worst, total)
    return best, worst


@helper
def _extend(old: np.void, new: np.void, token: int, weight: float, guide: Guide, frames_left: int) -> float:
    """Makes `new` the prefix `old` plus a token, reached with `weight`. Gives that times the guide's gain."""
    spelling, history, log_gain, _ = advance(guide, old["spelling"] + 0, old["history"] + 0, token)
    if log_gain == -math.inf or guide.spelling_states[spelling]["frames_needed"] > frames_left:
        return 0.0
    new["hash"], new["parent_hash"] = _mix(old["hash"], token), old["hash"]
    new["ending"] = (old["ending"] << np.uint64(16)) + np.uint64(token + 1)
    new["gain"] = math.exp(log_gain) if log_gain else 1.0
    new["blank"], new["label"] = 0.0, weight * new["gain"]
    new["token"], new["spelling"], new["history"], new["link"] = token, spelling, history, ~old["link"]
    return float(new["label"])


@helper
def _shortlist(probs: np.ndarray, headroom: np.ndarray, least: float, tokens: np.ndarray) -> int:
    """Writes the tokens that can reach `least`, and gives their count. The likeliest comes first, as
    trying it raises the floor for the rest."""
    count = 0
    for token in range(len(probs)):
        tokens[np.uint64(count)] = token
        count += probs[token] * headroom[token] > least
    for index in range(1, count):
        if probs[tokens[index]] > probs[tokens[0]]:
            tokens[0], tokens[index] = tokens[index], tokens[0]
    return count


@helper
def _step(
    space: _Space, count: int, probs: np.ndarray, guide: Guide, frames_left: int, ratio: float
) -> tuple[int, float]:
    """Fills the pool with what survives a frame of (tokens,) probabilities. Gives its size and its best."""
    beam, pool, table, spare, _, tokens = space
    mask, width = _index(beam, count, table), len(beam)
    best, worst = _stay(space, count, mask, probs, guide, frames_left)
    top, open_bits = 0.0, 0
    for row in range(count):
        top = max(top, beam[row]["blank"] + beam[row]["label"])
        open_bits |= guide.spelling_states[beam[row]["spelling"]]["symbol_bits"]
    size, floor = count, max(best * ratio, worst * JUST_UNDER if count == width else 0.0)
    for turn in range(_shortlist(probs, guide.headroom, floor / top, tokens)):
        token = tokens[turn]
        reach, bit = probs[token] * guide.headroom[token], 1 << (token & 63)
        if top * reach <= floor or not open_bits & bit:
            continue
        for row in range(count):
            old = beam[row]
            weight = old["blank"] + old["label"] * (old["token"] != token)
            allowed = guide.spelling_states[old["spelling"]]["symbol_bits"] & bit != 0
            if not (weight * reach > floor) & allowed:
                continue
            if table[_slot(table, mask, beam, _mix(old["hash"], token))] == NONE:  # or _stay has added it
                weight = _extend(old, pool[size], token, weight * probs[token], guide, frames_left)
                size += weight > floor
                best = max(best, weight)
        floor = max(floor, best * ratio)
        if size > 2 * width:
            size, floor = _keep_best(pool, size, width, floor, spare)
    return _keep_best(pool, size, width, floor * JUST_UNDER, spare)[0], best


@allocating_kernel
def beam_search(
    probs: np.ndarray, guide: Guide, width: int, ratio: float, n_best: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Searches (frames, tokens) probabilities, dropping what falls under `ratio` times the best prefix.
    Gives the last beam's log scores and links, and the trail in which `trace` follows those links."""
    beam, pool = np.empty(width, PREFIX), np.empty(3 * width, PREFIX)
    table, spare = np.empty(8 * width, np.int32), np.empty(3 * width, np.float64)
    space = _Space(beam, pool, table, spare, np.empty(width, np.uint64), np.empty(probs.shape[1], np.int64))
    trail, trail_size = np.empty(4 * width + 8 * len(probs), np.int32), 2
    root = beam[0]
    root["hash"], root["parent_hash"], root["ending"], root["token"], root["link"] = 1, 0, 0, guide.blank, 0
    root["blank"], root["label"], root["spelling"], root["history"] = 1.0, 0.0, 0, guide.ngram_start
    count, log_scale = int(width > 0), 0.0  # for a literal 1, Numba would compile _step twice
    for frame in range(len(probs)):
        count, best = _step(space, count, probs[frame], guide, len(probs) - 1 - frame, ratio)
        if count == 0:
            break
        if ratio > 0 and frame % RECOMBINE_FRAMES == 0:
            _recombine(pool, count, n_best, space.keys, spare)
        if trail_size + 2 * count > len(trail):
            longer = np.empty(2 * len(trail), np.int32)
            for index in range(trail_size):
                longer[index] = trail[index]
            trail = longer
        scale = 1.0
        if not 1 / RESCALE_BEYOND < best < RESCALE_BEYOND:
            scale, log_scale = 1 / best, log_scale + math.log(best)
        for row in range(count):
            beam[row] = pool[row]
            new = beam[row]
            new["blank"], new["label"] = new["blank"] * scale, new["label"] * scale
            if new["link"] < 0:
                trail[trail_size], trail[trail_size + 1] = ~new["link"], new["token"]
                new["link"], trail_size = trail_size, trail_size + 2
    scores, links = np.empty(count, np.float64), np.empty(count, np.int32)
    for row in range(count):
        last = beam[row]
        ending = final_weight(guide, last["spelling"] + 0, last["history"] + 0)
        scores[row], links[row] = log_scale + math.log(last["blank"] + last["label"]) + ending, last["link"]
    return scores, links, trail


@kernel
def trace(trail: np.ndarray, link: int, tokens: np.ndarray) -> int:
    """Writes a prefix's tokens at the end of `tokens`, and gives the index of the first."""
    start = len(tokens)
    while link:
        start -= 1
        tokens[start], link = trail[link + 1], trail[link]
    return start
