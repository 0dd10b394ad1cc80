"""Compile a frozen TensorFlow graph with a 5-D input, save it as a library, and run that.

The graph pools a video's features over time. It is written here as protobuf text, so that the
example needs no TensorFlow; `sw.compile("frozen.pb")` takes a file in the same way.
"""

import tempfile
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import stepwell as sw
from stepwell.frontends.tensorflow.schema import graph_def_class
from stepwell.targets import host

GRAPH = """
node { name: "clip" op: "Placeholder" attr { key: "dtype" value { type: 1 } } }
node {
  name: "pooled" op: "MaxPool3D" input: "clip"
  attr { key: "ksize" value { list { i: [1, 8, 1, 1, 1] } } }
  attr { key: "strides" value { list { i: [1, 1, 1, 1, 1] } } }
  attr { key: "padding" value { s: "SAME" } }
}
"""

graph_def = text_format.Parse(GRAPH, graph_def_class()())
clip = np.random.default_rng(0).standard_normal((1, 8, 2, 2, 512), np.float32)

with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, f"pool{host().system.library_suffix}")
    sw.compile(graph_def, shapes={"clip": clip.shape}).export(library)
    pooled = sw.load(library)(clip)

# SAME centres the window of 8 frames with 3 before and 4 after.
expected = np.stack([clip[:, max(t - 3, 0) : t + 5].max(axis=1) for t in range(8)], axis=1)
np.testing.assert_array_equal(pooled, expected)
print("pooled", clip.shape, "to", pooled.shape)
