"""Fades, flashes and changes of exposure leave the crop as it would be in steady light."""

import numpy as np
import pytest

from lipray.vision.light import STEADY, USUAL_FRAMES, even_out, same_view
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
    np.testing.assert_allclose(found, steady, rtol=2 * STEADY)


@pytest.mark.parametrize(
    ("footage", "part"),
    [
        (drawn, np.s_[32:64, 16:80]),
        (drawn, np.s_[:20, :20]),
        (filmed, np.s_[:30, :]),
        (filmed, np.s_[:, :16]),
    ],
)
def test_speech_and_the_shadow_of_a_part_are_not_taken_for_a_change_of_light(crop_of, footage, part):
    crops = crop_of(footage()).pixels.copy()
    crops[10:20, *part] //= 2
    expected = crops.copy()
    even_out(crops)
    np.testing.assert_array_equal(crops, expected)


def test_an_edit_between_lasting_levels_stays_while_a_flash_goes():
    expected = np.full((4 * USUAL_FRAMES, 16, 16), 20, np.uint8)
    expected[: USUAL_FRAMES + 7] = 200
    crops = expected.copy()
    crops[3 * USUAL_FRAMES] = 250
    even_out(crops)
    np.testing.assert_allclose(crops, expected, atol=1)


@pytest.mark.parametrize("footage", [drawn, filmed])
def test_a_dim_or_half_covered_face_is_the_same_view_and_a_blank_or_noise_is_not(crop_of, footage):
    crops = crop_of(footage()).pixels
    covered, noise = crops[1].copy(), np.random.default_rng(0).integers(256, size=(96, 96), dtype=np.uint8)
    covered[:32] = 150
    views = crops[20] // 4, covered, noise * 0, noise | 255, noise
    assert [same_view(view, crops[0]) for view in views] == [True, True, False, False, False]
