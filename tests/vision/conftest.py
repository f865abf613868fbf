from io import BytesIO

import pytest

from lipray.config.crop import CropConfig
from lipray.vision import Cropper
from support.videos import write_video


@pytest.fixture(scope="session")
def cropper():
    return Cropper(CropConfig())


@pytest.fixture(scope="session")
def crop_of(cropper):
    """The crop of RGB frames that were saved in the plainest way."""
    return lambda frames, **options: cropper.crop(write_video(BytesIO(), frames, format="mp4"), **options)
