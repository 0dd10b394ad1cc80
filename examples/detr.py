"""DETR (Carion et al., 2020) in the builder, for detect_objects.py.

The weights have the names that Hugging Face's facebook/detr-resnet-50 gives them.
"""

from itertools import count, takewhile

import numpy as np

import stepwell as sw

HEADS = 8


def numbered(weights, prefix):
    """`prefix.0`, `prefix.1` and so on, for as many layers as there are."""
    names = (f"{prefix}.{index}" for index in count())
    return takewhile(lambda name: any(key.startswith(f"{name}.") for key in weights), names)


def backbone(weights, image):
    """A ResNet of bottleneck blocks, without its classifier."""

    def convolve(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        x = sw.nn.conv2d(x, filters, strides=stride, padding=filters.shape[-1] // 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        return sw.nn.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))[0]

    root = "model.backbone.conv_encoder.model"
    x = sw.nn.relu(convolve(image, f"{root}.conv1", f"{root}.bn1", stride=2))
    x = sw.nn.max_pool2d(x, pool_size=3, strides=2, padding=1)
    for stage in range(1, 5):
        for index, block in enumerate(numbered(weights, f"{root}.layer{stage}")):
            stride = 2 if stage > 1 and index == 0 else 1
            y = sw.nn.relu(convolve(x, f"{block}.conv1", f"{block}.bn1"))
            y = sw.nn.relu(convolve(y, f"{block}.conv2", f"{block}.bn2", stride))
            if index == 0:
                x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = sw.nn.relu(x + convolve(y, f"{block}.conv3", f"{block}.bn3"))
    return x


def positions(height, width, depth):
    """A vector for each cell of the feature map: sines and cosines of its row, then its column."""
    frequencies = np.float32(2 * np.pi / 10_000 ** np.linspace(0, 1, depth // 4, endpoint=False))

    def waves(extent):
        angles = sw.arange(1, extent + 1, dtype="float32")[:, None] / extent * frequencies
        return sw.reshape(sw.stack([sw.sin(angles), sw.cos(angles)], axis=2), (extent, -1))

    halves = waves(height)[:, None], waves(width)[None]
    grid = sw.concatenate([sw.broadcast_to(x, (height, width, depth // 2)) for x in halves], axis=2)
    return sw.reshape(grid, (-1, depth))


def detr(weights, image):
    """For one normalised NCHW image: each query's logits, and its box as a centre and a size."""
    queries = weights["model.query_position_embeddings.weight"]
    depth = queries.shape[1]

    def linear(x, name):
        return sw.nn.dense(x, weights[f"{name}.weight"].squeeze()) + weights[f"{name}.bias"]

    def norm(x, name):
        return sw.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def attend(x, name, query, key, value):
        def heads(rows, part):
            split = sw.reshape(linear(rows, f"{name}.{part}_proj"), (-1, HEADS, depth // HEADS))
            return sw.transpose(split, (1, 0, 2))

        scores = heads(query, "q") @ sw.transpose(heads(key, "k"), (0, 2, 1))
        mixed = sw.nn.softmax(scores * (depth // HEADS) ** -0.5) @ heads(value, "v")
        joined = sw.reshape(sw.transpose(mixed, (1, 0, 2)), (-1, depth))
        return norm(x + linear(joined, f"{name}.out_proj"), f"{name}_layer_norm")

    def feed_forward(x, layer):
        hidden = sw.nn.relu(linear(x, f"{layer}.fc1"))
        return norm(x + linear(hidden, f"{layer}.fc2"), f"{layer}.final_layer_norm")

    features = backbone(weights, image)
    _, channels, height, width = features.shape
    places = positions(height, width, depth)
    cells = sw.reshape(sw.transpose(features, (0, 2, 3, 1)), (-1, channels))
    cells = linear(cells, "model.input_projection")
    for layer in numbered(weights, "model.encoder.layers"):
        cells = attend(cells, f"{layer}.self_attn", cells + places, cells + places, cells)
        cells = feed_forward(cells, layer)

    x = sw.zeros(queries.shape, "float32")
    for layer in numbered(weights, "model.decoder.layers"):
        x = attend(x, f"{layer}.self_attn", x + queries, x + queries, x)
        x = attend(x, f"{layer}.encoder_attn", x + queries, cells + places, cells)
        x = feed_forward(x, layer)
    x = norm(x, "model.decoder.layernorm")

    hidden = sw.nn.relu(linear(x, "bbox_predictor.layers.0"))
    hidden = sw.nn.relu(linear(hidden, "bbox_predictor.layers.1"))
    boxes = sw.sigmoid(linear(hidden, "bbox_predictor.layers.2"))
    return linear(x, "class_labels_classifier")[None], boxes[None]
