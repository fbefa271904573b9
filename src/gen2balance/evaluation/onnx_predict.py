"""Labels videos with the ONNX model beside this file. It needs `pip install onnxruntime av`.

python predict.py VIDEO...
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from gen2balance import video


def main(paths: list[str]) -> int:
    """Prints a line of JSON for each video."""
    folder = Path(__file__).parent
    about = json.loads((folder / "model.json").read_text())
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    status = 0
    for path in paths:
        try:
            file = video.scan(path)
            frames = file.read(np.concatenate([file.evenly(count) for count in about["frames"]]), side=about["side"])
        except video.Unreadable as error:
            print(error, file=sys.stderr)
            status = 2
            continue
        (probabilities,) = session.run(None, {"frames": frames})
        best = float(probabilities.max())
        label = about["classes"][probabilities.argmax()]
        print(json.dumps({"video": path, "label": label, "probability": best, "sure": best >= about["threshold"]}))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
