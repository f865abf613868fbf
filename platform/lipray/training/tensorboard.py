"""Learning curves in TensorBoard's format."""

from pathlib import Path
from tempfile import TemporaryDirectory

from upath import UPath

from lipray.storage import publish
from lipray.training.runs import Epoch


def write_curves(folder: UPath, history: list[Epoch]) -> None:
    """Replace the log in `folder`: object storage cannot append, and a few numbers an epoch are small."""
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    with TemporaryDirectory() as scratch:
        writer = EventsWriter(f"{scratch}/events")
        for epoch in history:
            for name, value in epoch.model_dump(exclude={"epoch"}).items():
                writer.write_event(Event(step=epoch.epoch, summary=scalar(name, value)))
        writer.close()
        (log,) = Path(scratch).iterdir()
        publish(folder / "events.out.tfevents.lipray", log.read_bytes())
