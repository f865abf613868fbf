from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from lipray.errors import LiprayError
from lipray.shards.codec import decode_crop, decode_crops, encode_crop
from support.properties import mangled, seeded


@seeded(100)
@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=9)))
def test_any_pixels_come_back_exactly(pixels):
    np.testing.assert_array_equal(decode_crop(encode_crop(pixels)), pixels, strict=True)


def test_crops_of_unequal_shapes_are_decoded_together():
    rng = np.random.default_rng(0)
    crops = [
        rng.integers(0, 256, shape, np.uint8) for shape in [(3, 5, 7), (1, 1, 1), (29, 96, 96), (2, 4, 4)]
    ]
    for found, crop in zip(decode_crops(list(map(encode_crop, crops))), crops, strict=True):
        np.testing.assert_array_equal(found, crop, strict=True)


def test_a_view_is_encoded_as_it_looks_and_left_alone():
    whole = np.random.default_rng(0).integers(0, 256, (9, 20, 30), np.uint8)
    view = whole[::2, ::-1].swapaxes(1, 2)
    before = view.copy()
    np.testing.assert_array_equal(decode_crop(encode_crop(view)), before)
    np.testing.assert_array_equal(view, before)


def test_wider_pixels_are_not_silently_cut_to_bytes():
    with pytest.raises(TypeError):
        encode_crop(np.full((2, 4, 4), 300))


def test_an_unknown_encoding_is_refused_by_name():
    with pytest.raises(LiprayError, match="LRC9"):
        decode_crop(b"LRC9" + encode_crop(np.zeros((2, 4, 4), np.uint8))[4:])


ENCODED = encode_crop(np.random.default_rng(0).integers(0, 4, (3, 8, 8), np.uint8))


def test_a_crop_cut_short_anywhere_is_called_damaged():
    for length in range(len(ENCODED)):
        with pytest.raises(LiprayError, match="is damaged"):
            decode_crop(ENCODED[:length])


@seeded(300)
@given(mangled(ENCODED, [b"", b"\0", b"\1", b"\xff", b"\0" * 4, b"\xff" * 4]))
def test_damaged_bytes_give_a_message_or_as_many_pixels(damaged):
    with suppress(LiprayError):  # a changed pixel is for Parquet's page checksums to find
        assert decode_crop(damaged).size == 3 * 8 * 8
