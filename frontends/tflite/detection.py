"""Non-maximum suppression, and the custom op that ends an SSD detector.

Their results have a fixed size, and are zeros after the last detection.
"""

import numpy as np

from ...dialects.graph import Value, const, reductions
from ...dialects.graph import elementwise as ops
from ...dialects.graph.subscript import lesser
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...limits import check_tensor
from ...runtime.demands import demand
from ...runtime.extents import Size
from ..common import formulas, selecting
from ..common.arranging import broadcast_to, concat, pad, reshape, transpose
from ..tensorflow.converter import numbers
from .converter import Op, converts, flexbuffer

_USUAL_PER_CLASS = 100


def _filled(rows: Value, count: Size) -> Value:
    return pad(rows, {0: (0, count - rows.shape[0])})


def _best_apart(boxes: Value, scores: Value, limit: Size, overlap: Value, least: Value) -> Value:
    """The positions of the boxes that are kept, best first."""
    order = selecting.by_score(scores, least)
    return order[selecting.unsuppressed(boxes[order], None, overlap, from_sizes(limit))]


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppression(op: Op, boxes: Value, scores: Value, most: Value, *settings: Value) -> list[Value]:
    overlap, least, *sigma = (reshape(value, ()) for value in settings)
    require(not any(map(numbers, sigma)), "soft suppression is not supported")
    (limit,) = op.walk.sizes(most)
    kept = _best_apart(boxes, scores, limit, overlap, least)
    listed = [kept.astype("int32"), scores[kept]][: 1 + len(sigma)]
    return [*(_filled(rows, limit) for rows in listed), from_sizes(kept.size, "int32")]


def _corners(encoded: Value, anchors: Value, scales: Value) -> Value:
    """From offsets to an anchor's centre and logarithms of its size."""
    offsets, sizes = encoded[:, :4] / scales, anchors[:, 2:]
    centres, halves = offsets[:, :2] * sizes + anchors[:, :2], ops.exp(offsets[:, 2:]) * 0.5 * sizes
    return concat([centres - halves, centres + halves], 1)


@converts("TFLite_Detection_PostProcess")
def _post_process(op: Op, *operands: Value) -> list[Value]:
    """Boxes, classes, scores and their count. The first class may be the background."""
    options = flexbuffer(op)
    encoded, scores, anchors = (op.real(position, x) for position, x in enumerate(operands))
    fits = encoded.rank == scores.rank == 3 and anchors.rank == 2
    require(fits, f"{encoded!r}, {scores!r} and {anchors!r} are no boxes, scores and anchors")
    for batch in encoded.shape[0], scores.shape[0]:
        demand(batch == 1, "it takes one image at a time")
    classes, most = int(options["num_classes"]), int(options["max_detections"])
    each = int(options["max_classes_per_detection"])
    fits = min(classes, most, each) > 0 and scores.shape[2] - classes in (0, 1)
    require(fits, f"{most} detections of {each} of {classes} classes do not fit {scores!r}")
    check_tensor("its result", [most * each, 4], "float32")
    scores, overlap = scores[0, :, -classes:], const(options["nms_iou_threshold"], "float32")
    # A score that equals the threshold passes.
    least = const(np.nextafter(np.float32(options["nms_score_threshold"]), np.float32(-np.inf)))
    scales = const([options[f"{axis}_scale"] for axis in "yxhw"], "float32")
    boxes = _corners(encoded[0], anchors, scales)
    if options.get("use_regular_nms"):
        limit = const(
            min(int(options.get("detections_per_class", _USUAL_PER_CLASS)), most), "int64"
        )
        by_class = transpose(scores, [1, 0])
        found = selecting.non_max_suppression(
            boxes[None], by_class[None], limit, overlap, least, centred=False
        )
        ranks = reshape(by_class, [by_class.size])[found[:, 1] * scores.shape[0] + found[:, 2]]
        count = lesser(ranks.size, most)
        ranks, places = formulas.top_k(ranks, count, 0, largest=True)
        rows = [boxes[found[:, 2][places]], found[:, 1][places], ranks]
    else:
        kept = _best_apart(boxes, reductions.max_(scores, axes=[1]), most, overlap, least)
        count, (ranks, labels) = (
            kept.size,
            formulas.top_k(scores[kept], min(each, classes), 1, True),
        )
        repeated = broadcast_to(boxes[kept][:, None], [*ranks.shape, 4])
        spread = (pad(x, {1: (0, each - ranks.shape[1])}) for x in (repeated, labels, ranks))
        rows = [reshape(x, [count * each, *x.shape[2:]]) for x in spread]
    results = [_filled(x.astype("float32"), most * each)[None] for x in rows]
    return [*results, from_sizes([count]).astype("float32")]
