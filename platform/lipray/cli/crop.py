"""`lipray crop`: what the model sees."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from lipray.cli.options import JsonOption
from lipray.cli.reading import CroppedOption, FaceOption, LimitsOption, face_choice
from lipray.errors import LiprayError


def crop(
    video: Annotated[str, Argument(help="A video file, or its s3:// URI.")],
    out: Annotated[str, Argument(help="Where to write: .png (a sheet of frames), .mp4 or .npy.")],
    start: Annotated[float | None, Option(min=0, help="Seconds into the video.")] = None,
    end: Annotated[float | None, Option(min=0, help="Seconds into the video.")] = None,
    face: FaceOption = None,
    cropped: CroppedOption = False,
    size: Annotated[int, Option(min=16, max=512, help="The side of the crop in pixels.")] = 96,
    limits: LimitsOption = None,
    force: Annotated[bool, Option("--force", help="Replace OUT if it exists.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write the mouth crop that a model would see in a video."""
    from lipray.config.crop import CropConfig
    from lipray.config.loading import load_limits
    from lipray.machine import local_cores
    from lipray.storage import locate, publish, storage_errors
    from lipray.vision import Cropper
    from lipray.vision.preview import ENCODERS

    target = locate(out)
    encode = ENCODERS.get(target.suffix.lower())
    if encode is None:
        raise LiprayError(f"{out}: the name must end in one of {', '.join(ENCODERS)}.")
    config = CropConfig(size=size, face=face_choice(face) or "speaking")
    cropper = Cropper(config, limits=load_limits(limits or ()))

    with storage_errors():
        if target.exists() and not force:  # `lipray crop *.mp4` must not destroy the second video
            raise LiprayError(f"{out} exists; give another name, or --force to replace it.")
        result = cropper.crop(video, start=start, end=end, cropped=cropped, ahead=local_cores() > 1)
        publish(target, encode(result.pixels))

    frames, quality = len(result.pixels), result.quality
    if as_json:
        print(json.dumps({"out": out, "frames": frames, **asdict(quality)}))
    elif quality.faces:
        among = f", one of {quality.faces}," if quality.faces > 1 else ""
        found = (
            f"a face {quality.face_pixels:.0f} pixels wide{among} seen in {quality.tracked_share:.0%} of them"
        )
        print(f"{out}: {frames} frames; {found}")
    else:
        print(f"{out}: {frames} frames")
