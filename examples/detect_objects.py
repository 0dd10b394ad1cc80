"""Draw the objects that a trained detector finds in a photograph.

One exported library normalises the pixels, runs the network, and drops weak and overlapping boxes.
It takes a picture of any size, and each of its outputs has a row for each object.
Needs `pip install 'stepwell[demo]'` and a linker.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

import stepwell as sw
from stepwell.targets import host

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SHORT_SIDE, LONG_SIDE = 800, 1333  # The most that DETR saw in training.
OVERLAP = 0.7  # Intersection over union, above which two boxes of a label are one object.


def detector(network):
    """The library's outputs, best first. A box is left, top, right and bottom, from 0 to 1."""
    pixels = sw.var("pixels", ("height", "width", 3), "uint8")
    threshold = sw.var("threshold", (), "float32")
    image = sw.transpose((pixels[None].astype("float32") / 255 - MEAN) / DEVIATION, (0, 3, 1, 2))
    logits, boxes = network(image)

    chances = sw.nn.softmax(logits[0])[:, :-1]  # The last class is "no object".
    scores, labels = sw.max(chances, axis=1), sw.argmax(chances, axis=1)
    centres, sizes = boxes[0, :, :2], boxes[0, :, 2:]
    corners = sw.clip(sw.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1), 0, 1)
    kept = sw.non_max_suppression(corners, scores, OVERLAP, threshold, labels)
    return {"boxes": corners[kept], "scores": scores[kept], "labels": labels[kept]}


def onnx_network(model, image):
    return sw.from_onnx(model, inputs={"pixel_values": image}, outputs=["logits", "pred_boxes"])


def fetch(model):
    """The network and its labels' names, from a file or from Hugging Face."""
    from detr import detr
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    if model.endswith((".onnx", ".safetensors")):
        path, config = model, Path(model).with_name("config.json")
    else:
        path, config = (hf_hub_download(model, n) for n in ("model.safetensors", "config.json"))
    names = json.loads(Path(config).read_bytes())["id2label"]
    if path.endswith(".onnx"):
        return partial(onnx_network, path), names
    return partial(detr, load_file(path)), names


def main(options):
    from PIL import Image, ImageDraw, ImageOps
    from skimage import data

    photograph = Image.open(options.image) if options.image else Image.fromarray(data.coffee())
    picture = ImageOps.exif_transpose(photograph).convert("RGB")
    bounds = (LONG_SIDE, SHORT_SIDE) if picture.width > picture.height else (SHORT_SIDE, LONG_SIDE)
    pixels = np.asarray(ImageOps.contain(picture, bounds, Image.Resampling.BILINEAR))

    network, names = fetch(options.model)
    library = f"detector{host().system.library_suffix}"
    sw.compile(detector(network)).export(library)

    # From here on, a device needs only that file.
    detect = sw.load(library)
    boxes, scores, labels = detect(pixels=pixels, threshold=np.float32(options.threshold))

    draw, pen = ImageDraw.Draw(picture), max(picture.size) // 400 + 1
    for box, score, label in zip(boxes * (picture.size * 2), scores, labels, strict=True):
        name = names[str(label)]
        print(f"{score:6.1%}  {name:16}{box.round().astype(int).tolist()}")
        draw.rectangle(box.tolist(), outline="lime", width=pen)
        caption, corner = f"{name} {score:.0%}", box[:2] + 2 * pen
        draw.text(corner, caption, "lime", font_size=8 * pen, stroke_width=pen, stroke_fill="black")
    picture.save(options.output)
    print(f"Found {len(boxes)}, and wrote {options.output} and {library}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="by default, a cup of coffee from scikit-image")
    parser.add_argument("-o", "--output", default="detections.jpg", help="the picture to write")
    parser.add_argument("--threshold", type=float, default=0.9, help="the score to exceed")
    parser.add_argument(
        "--model",
        default="facebook/detr-resnet-50",
        help="a DETR on Hugging Face, or a file with its config.json beside it: a DETR's"
        " .safetensors, or an .onnx from pixel_values alone to logits and pred_boxes like DETR's",
    )
    try:
        main(parser.parse_args())
    except (OSError, sw.Error) as error:
        sys.exit(str(error))
