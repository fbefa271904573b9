"""Training and validation curves for TensorBoard."""

import io
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from gen2balance.files import replace
from gen2balance.report.formats import Rows

TAGS = {"loss": "train/loss", "validation": "validation/accuracy"}


def write_curve(folder: Path, curve: Rows) -> None:
    """A folder is one run. TensorBoard's own file writer would name the file after the host and the time."""
    data = io.BytesIO()
    writer = RecordWriter(data)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for line in curve:
        summary = {"value": [{"tag": tag, "simple_value": line[name]} for name, tag in TAGS.items() if name in line]}
        writer.write(Event(step=line["epoch"], summary=summary).SerializeToString())
    replace(folder / "events.out.tfevents.0", data.getvalue())
