"""Video → frames → face track → mouth crop."""

from lipray.vision.cropper import CROP_VERSION, Crop, Cropper, Quality, mouth_crop
from lipray.vision.face_models import FaceModels
from lipray.vision.source import Source

__all__ = ["CROP_VERSION", "Crop", "Cropper", "FaceModels", "Quality", "Source", "mouth_crop"]
