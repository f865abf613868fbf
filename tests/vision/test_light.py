"""Fades, flashes and changes of exposure leave the crop as it would be in steady light."""

import numpy as np
import pytest

from lipray.vision.light import USUAL_FRAMES, even_out, same_view
from support.videos import FRAMES, drawn, filmed

TIME = np.arange(FRAMES)
GAINS = {
    "fade in": np.minimum(TIME / 8, 1),
    "fade out": np.minimum(TIME[::-1] / 12, 1),
    "a camera waking": 1 - 0.5 * np.exp(-TIME / 4),
    "a lamp going out": np.where(TIME < 28, 1, 0.6),
    "black frames": TIME >= 5,
}


@pytest.mark.parametrize("footage", [drawn, filmed])
@pytest.mark.parametrize("change", GAINS)
def test_a_change_of_light_is_undone(crop_of, footage, change):
    lit = (footage() * GAINS[change][:, None, None, None]).astype(np.uint8)
    found, steady = (crop_of(frames).pixels[:, :24].mean((1, 2)) for frames in (lit, footage()))
    np.testing.assert_allclose(found, steady, rtol=0.04)


def test_steady_frames_keep_their_pixels_and_speech_is_not_taken_for_light(crop_of):
    crops = crop_of(drawn()).pixels.copy()
    crops[10:20, 40:] = 0
    expected = crops.copy()
    even_out(crops)
    np.testing.assert_array_equal(crops, expected)


def test_a_long_dark_part_does_not_dim_the_rest():
    crops = np.full((8 * USUAL_FRAMES, 16, 16), 20, np.uint8)
    crops[: 2 * USUAL_FRAMES] = 200
    even_out(crops)
    assert (crops[:USUAL_FRAMES] == 200).all()
    assert (crops[-USUAL_FRAMES:] == 20).all()


@pytest.mark.parametrize("footage", [drawn, filmed])
def test_a_dim_face_is_the_same_view_and_a_blank_or_other_thing_is_not(crop_of, footage):
    crops = crop_of(footage()).pixels
    assert same_view(crops[20] // 4, crops[0])
    others = np.zeros_like(crops[0]), np.full_like(crops[0], 255), crops[0].T.copy()
    assert not any(same_view(other, crops[0]) for other in others)
