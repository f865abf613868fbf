"""Which face is followed, and how steadily."""

from io import BytesIO

import cv2
import numpy as np
import pytest

import lipray
from lipray.config.crop import CropConfig
from lipray.errors import LiprayError, Reason, VideoError
from lipray.vision import Cropper
from lipray.vision.networks import FaceFinder
from support.videos import FRAMES, correlation, drawn, filmed, scaled, side_by_side, swung, write_video

either = pytest.mark.parametrize("footage", [drawn, filmed])


def silent(frames):
    return np.repeat(frames[:1], len(frames), axis=0)


def hidden(frames, first, stop):
    frames = frames.copy()
    frames[first:stop] = 40
    return frames


def drift(crop):
    """(frames, 2): how far the nose has moved since the first frame."""
    noses = crop[:, :34, 16:80].astype(np.float32)
    warp, until = np.eye(2, 3, dtype=np.float32), (cv2.TERM_CRITERIA_COUNT, 20, 0)
    return np.array([cv2.findTransformECC(noses[0], nose, warp.copy(), 0, until)[1][:, 2] for nose in noses])


def test_the_mouth_is_in_the_middle_and_level(crop_of):
    motion = crop_of(swung(drawn())).pixels.std(axis=0)
    rows, columns = np.nonzero(motion > motion.max() / 2)
    assert (rows.mean(), columns.mean()) == pytest.approx((48, 48), abs=6)
    assert np.ptp(columns) > np.ptp(rows)


@pytest.mark.parametrize("move", [lambda frames: frames, swung], ids=["still", "swung"])
@pytest.mark.parametrize("person", [1, 5, 9])
def test_the_nose_holds_still_while_the_jaw_moves(crop_of, person, move):
    nose = drift(crop_of(move(filmed(person))).pixels)
    assert np.abs(np.diff(nose, axis=0)).mean() < 0.25
    assert np.abs(nose).max() < 3


def test_the_crop_does_not_creep_on_a_head_that_is_shaken_for_long(crop_of):
    frames = np.concatenate([filmed(0), filmed(0)[::-1], filmed(0)])
    assert correlation(crop_of(swung(frames, hertz=3)).pixels[-10:], crop_of(filmed(0)).pixels[-10:]) >= 0.95


def test_key_frames_are_rare_on_a_still_head_and_dense_on_a_turning_one(crop_of, monkeypatch):
    calls, measure = [], FaceFinder.measure
    monkeypatch.setattr(FaceFinder, "measure", lambda *args: calls.append(1) or measure(*args))
    frames = filmed(2)
    clean = crop_of(frames).pixels
    still = len(calls)
    turns = 1 - 0.35 * np.sin(np.linspace(0, 2 * np.pi, FRAMES)) ** 2  # a turned face looks narrower
    matrices = [np.array([[turn, 0, 180 * (1 - turn)], [0, 1, 0]]) for turn in turns]
    crop = crop_of([cv2.warpAffine(*pair, (360, 288)) for pair in zip(frames, matrices, strict=True)])
    assert still <= 2
    assert len(calls) - still >= 5
    assert crop.quality.tracked_share == 1
    assert correlation(crop.pixels[-1:], clean[-1:]) > 0.9


def test_fine_detail_on_a_large_face_does_not_alias(crop_of):
    large = scaled(drawn()[:4], 5).clip(30, 225)
    striped = (large + np.resize([30, -30], large.shape[2])[:, None]).astype(np.uint8)
    assert np.abs(crop_of(striped).pixels - crop_of(large).pixels.astype(int)).mean() < 4


@pytest.mark.parametrize("person", [0, 4, 7])
def test_a_face_that_fills_the_frame_works(crop_of, person):
    frames = filmed(person)
    clean = crop_of(frames)
    picture = cv2.cvtColor(frames[0], cv2.COLOR_RGB2GRAY)
    scale = clean.quality.face_pixels / 140
    mouth = cv2.resize(clean.pixels[0], None, fx=scale, fy=scale)
    x, y = np.add(cv2.minMaxLoc(cv2.matchTemplate(picture, mouth, cv2.TM_CCOEFF_NORMED))[3], len(mouth) // 2)
    half = round(80 * scale)
    tight = frames[:, y - round(1.35 * half) :, x - half :][:, : 2 * half, : 2 * half]
    for side in (160, 640):
        assert correlation(crop_of(scaled(tight, side / (2 * half))).pixels, clean.pixels) >= 0.95


def test_other_sizes_show_the_same_region(crop_of):
    larger = lipray.mouth_crop(write_video(BytesIO(), drawn(), format="mp4"), size=122)
    assert larger.shape == (FRAMES, 122, 122)
    assert (
        correlation(np.array([cv2.resize(frame, (96, 96)) for frame in larger]), crop_of(drawn()).pixels)
        > 0.99
    )


@either
def test_the_speaker_is_preferred_to_a_larger_listener(crop_of, footage):
    speaker, listener = footage(1), scaled(silent(footage(2)), 1.4)
    both = side_by_side(listener, speaker)
    crop = crop_of(both)
    assert crop.quality.faces == 2
    assert correlation(crop.pixels, crop_of(speaker).pixels) >= 0.95
    assert correlation(crop_of(both, face="largest").pixels, crop_of(listener).pixels) >= 0.95


@either
@pytest.mark.parametrize("mood", [silent, lambda frames: frames], ids=["silent", "speaking"])
def test_among_equals_the_largest_is_taken(crop_of, footage, mood):
    small, large = mood(footage(5)), mood(scaled(footage(0), 1.4))
    assert correlation(crop_of(side_by_side(small, large)).pixels, crop_of(large).pixels) >= 0.95


def test_a_talking_passer_by_does_not_take_over(crop_of):
    host = np.concatenate([drawn(1), silent(drawn(1)), drawn(1)])
    guest = np.zeros_like(host)
    guest[FRAMES + 25 : 2 * FRAMES + 25] = drawn(2)
    host[2 * FRAMES : 2 * FRAMES + 25] = host[0]
    crop = crop_of(side_by_side(host, guest))
    assert crop.quality.faces == 2
    assert correlation(crop.pixels, crop_of(host).pixels) >= 0.95


@either
def test_a_silent_face_is_not_taken_for_the_speaker_who_comes_later(crop_of, footage):
    speaker = np.concatenate([footage(1) * 0, footage(1)[:34] * 0, footage(1)])
    both = side_by_side(silent(np.resize(footage(2), speaker.shape)), speaker)
    with pytest.raises(VideoError, match=r"from 0 to 2\.96 s"):
        crop_of(both)
    crop = crop_of(both, split=True)
    assert crop.stretches == (range(74, 114),)
    assert correlation(crop.pixels[74:], crop_of(footage(1)).pixels) >= 0.95


def test_faces_are_numbered_from_the_left(crop_of):
    people = [drawn(speaker)[:10] for speaker in range(3)]
    for number, person in enumerate(people, 1):
        assert correlation(crop_of(side_by_side(*people), face=number).pixels, crop_of(person).pixels) >= 0.95
    with pytest.raises(VideoError, match="no face 4: the clip starts with 3"):
        crop_of(side_by_side(*people), face=4)
    with pytest.raises(LiprayError, match="not 'left'"):
        crop_of(people[0], face="left")


@either
def test_a_hidden_face_is_not_swapped_for_its_neighbour(crop_of, footage):
    first = footage(3)
    crop = crop_of(side_by_side(hidden(first, 10, 20), footage(4)), face=1)
    assert crop.quality.tracked_share == 0.75
    assert correlation(crop.pixels[20:], crop_of(first).pixels[20:]) >= 0.95


@pytest.mark.parametrize(("footage", "person"), [(drawn, 2), (filmed, 0), (filmed, 2), (filmed, 3)])
def test_a_cut_to_someone_else_in_the_same_place_is_refused(crop_of, footage, person):
    with pytest.raises(VideoError, match=r"someone else's from 1\.6 to") as refusal:
        crop_of(np.concatenate([footage(person), footage(person + 1)]))
    assert refusal.value.reason == Reason.NO_FACE


def test_a_brief_cutaway_never_shows_the_other_mouth(crop_of):
    frames = drawn(2).copy()
    frames[15:25] = drawn(3)[15:25]
    crop = crop_of(frames)
    assert crop.quality.tracked_share == 0.75
    assert (crop.pixels[15:25] == crop.pixels[14]).all()


@either
def test_a_face_is_found_again_elsewhere_after_a_cut(crop_of, footage):
    frames = footage(6)
    left, right = side_by_side(frames, frames * 0), side_by_side(frames * 0, frames)
    crop = crop_of(np.concatenate([left[:18], right[18:]]))
    assert (crop.quality.faces, crop.quality.tracked_share) == (1, 1)
    assert correlation(crop.pixels, crop_of(frames).pixels) >= 0.95


@either
def test_a_change_of_light_keeps_the_track(crop_of, footage):
    frames = footage(7).copy()
    frames[20:] //= 2
    assert crop_of(frames).quality.tracked_share == 1


@pytest.mark.parametrize("person", [0, 1])
def test_a_guess_made_in_the_dark_does_not_outlast_it(crop_of, person):
    frames = filmed(person).copy()
    frames[:6] //= 12
    assert correlation(crop_of(frames).pixels[8:], crop_of(filmed(person)).pixels[8:]) >= 0.95


@pytest.mark.parametrize(("first", "stop"), [(0, 8), (15, 25), (30, FRAMES)])
def test_a_short_gap_is_bridged_and_lowers_the_score(crop_of, first, stop):
    clean, crop = crop_of(drawn()), crop_of(hidden(drawn(), first, stop))
    assert crop.quality.tracked_share == pytest.approx(1 - (stop - first) / FRAMES)
    assert crop.quality.score < clean.quality.score - 0.15
    assert (crop.pixels[first:stop] == crop.pixels[first - 1 if first else stop]).all()
    seen = np.r_[:first, stop:FRAMES]
    assert correlation(crop.pixels[seen], clean.pixels[seen]) >= 0.95


def test_a_long_gap_is_refused_with_its_time_unless_allowed(cropper):
    video = write_video(BytesIO(), hidden(drawn(), 5, 35), format="mp4")
    with pytest.raises(VideoError, match=r"from 0\.2 to 1\.24 s"):
        cropper.crop(video)
    assert len(Cropper(CropConfig(max_gap_seconds=2)).crop(video).pixels) == FRAMES


@pytest.mark.parametrize(("footage", "person"), [(drawn, 2), (filmed, 2), (filmed, 3), (filmed, 9)])
def test_a_cropped_mouth_is_pointed_to_its_own_mode(crop_of, footage, person):
    mouth = crop_of(footage(person)).pixels
    video = write_video(BytesIO(), np.repeat(mouth[..., None], 3, axis=3), format="mp4")
    with pytest.raises(VideoError, match=r"crop\.mode to mouth"):
        lipray.mouth_crop(video)
    for crop in lipray.mouth_crop(video, cropped=True), Cropper(CropConfig(mode="mouth")).crop(video).pixels:
        assert np.abs(crop - mouth.astype(int)).mean() < 2


def test_a_crop_does_not_depend_on_earlier_videos(cropper, crop_of):
    video = write_video(BytesIO(), drawn(1), format="mp4")
    fresh = Cropper(CropConfig()).crop(video)
    crop_of(swung(drawn(2)))
    again = cropper.crop(video)
    assert np.array_equal(again.pixels, fresh.pixels)
    assert again.quality == fresh.quality
