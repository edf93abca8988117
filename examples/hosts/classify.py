"""Classifies the first picture of the demo's test set: python classify.py examples/demo"""

import sys

import backplane
import numpy as np

# A record is a label and then 28 x 28 pixels.
pixels = np.fromfile(f"{sys.argv[1]}/test.bin", np.uint8, count=28 * 28, offset=1)
image = pixels.reshape(1, 1, 28, 28).astype(np.float32) / 255

session = backplane.Session(f"{sys.argv[1]}/classifier.onnx")
(scores,) = session.run(None, {"image": image})
print(f"class {scores.argmax()} on {session.device.id}")
