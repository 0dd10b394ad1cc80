"""Files as people have them, fitted to inputs as models have them."""

import struct
import wave
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import stepwell as sw

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("rgb.png")


def read(file, shape, dtype="float32", **options):
    (feeds,) = sw.read_samples(file, [sw.TensorSpec.of("x", shape, dtype)], **options)
    assert feeds["x"].dtype == dtype
    return feeds["x"]


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((1, 3, 6, 8), "float32", PLANES[None] / 255),
        (("n", "h", "w", 3), "float16", PIXELS[None] / 255),
        ((3, None, 8), "uint8", PLANES),
        ((None, None, 3), "uint8", PIXELS),
        ((2, 6, 8, 3), "int8", np.stack([PIXELS, PIXELS]) - 128.0),
    ],
)
def test_layouts_and_types(shape, dtype, expected):
    found = read("rgb.png", shape, dtype)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 6, 8), (1, 6, 8, 1), ("n", 6, 8), (6, 8)])
def test_one_channel_is_the_luma(shape):
    luma = PIXELS @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(read("rgb.png", shape, "uint8").reshape(6, 8), luma, atol=0.51)


def test_figures_on_either_scale():
    shape, expected = (6, 8, 3), (PIXELS / 255 - MEAN) / STD
    for scale in 1, 255:
        found = read("rgb.png", shape, mean=MEAN * scale, std=STD * scale)
        np.testing.assert_allclose(found, expected, atol=1e-5)
    caffe = read("rgb.png", shape, mean=[104, 117, 123], bgr=True)
    np.testing.assert_array_equal(caffe, PIXELS[..., ::-1] - [104, 117, 123])
    np.testing.assert_array_equal(read("rgb.png", shape, pixels="0-255"), PIXELS)


def test_other_proportions():
    np.testing.assert_array_equal(read("rgb.png", (6, 6, 3), "uint8"), PIXELS[:, 1:7])
    padded = read("rgb.png", (8, 8, 3), "uint8", resize="pad")
    np.testing.assert_array_equal(padded, np.pad(PIXELS, ((1, 1), (0, 0), (0, 0))))
    stretched = read("rgb.png", (6, 4, 3), "uint8", resize="stretch")
    np.testing.assert_allclose(stretched[:, 1], np.array([1, 3, 3, 1]) / 8 @ PIXELS[:, 1:5], atol=1)
    assert read("rgb.png", (1, 3, 12, "w")).shape == (1, 3, 12, 16)
    assert read("rgb.png", (1, 3, "h", "w"), shapes={"x": (1, 3, 4, 5)}).shape == (1, 3, 4, 5)


def test_photographs_as_they_are_saved():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise.
    Image.fromarray(np.rot90(PIXELS)).save("turned.png", exif=exif)
    Image.frombytes("CMYK", (8, 6), np.dstack([~PIXELS, 0 * PLANES[0]]).tobytes()).save("ink.tif")
    indexed = Image.frombytes("P", (8, 6), bytes(range(48)))
    indexed.putpalette(PIXELS.tobytes())
    indexed.save("palette.gif")
    Image.fromarray(PIXELS).save("misnamed.JPG", "BMP")
    for file in "turned.png", "ink.tif", "palette.gif", "misnamed.JPG":
        np.testing.assert_array_equal(read(file, (6, 8, 3), "uint8"), PIXELS, file)
    alpha = PIXELS[..., :1]
    Image.fromarray(np.dstack([PIXELS, alpha])).save("clear.png")
    over_white = PIXELS * (alpha / 255) + (255 - alpha)
    np.testing.assert_allclose(read("clear.png", (6, 8, 3), "uint8"), over_white, atol=1)


@pytest.mark.parametrize("file", ["deep.png", "deep.tif", "deep.pgm"])
def test_sixteen_bits_are_not_clipped(file):
    deep = np.arange(48, dtype=np.uint16).reshape(6, 8) * 1390
    Image.fromarray(deep).save("deep.png")
    Image.fromarray(deep).save("deep.tif")
    Path("deep.pgm").write_bytes(b"P5 8 6 65535\n" + deep.astype(">u2").tobytes())
    np.testing.assert_allclose(read(file, (3, 6, 8)), np.stack([deep / 65535] * 3), atol=1e-6)
    np.testing.assert_allclose(read(file, (6, 8), "uint8"), deep / 257, atol=0.5)


def test_an_ambiguous_layout_is_asked_about():
    for shape in (1, 3, 8, 3), (None,) * 4, (None,) * 3, None:
        with pytest.raises(sw.Error, match="--layout"):
            read("rgb.png", shape)
    np.testing.assert_array_equal(read("rgb.png", (None,) * 4, "uint8", layout="NCHW")[0], PLANES)


def tone(rate, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(("file", "rate"), [("a.wav", 44100), ("a.flac", 8000), ("a.aiff", 16000)])
def test_sound_is_mixed_and_resampled(file, rate):
    soundfile.write(file, np.stack([1.5 * tone(rate), 0.5 * tone(rate)], 1), rate, "PCM_24")
    said = []
    found = read(file, ("batch", "samples"), say=said.append)
    assert found.shape == (1, 8000)
    np.testing.assert_allclose(found[0, 200:-200], tone(16000)[200:-200], atol=2e-3)
    assert all(word in said[0] for word in (f"{rate} Hz", "mono", "16000 Hz"))
    stereo = read(file, (1, 2, "samples"), rate=rate)
    np.testing.assert_allclose(stereo[0], [1.5 * tone(rate), 0.5 * tone(rate)], atol=1e-6)


def test_sound_is_cut_or_padded_and_int16_is_exact():
    codes = np.random.default_rng(0).integers(-32768, 32768, 100, np.int16)
    with wave.open("a.wav", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(codes.astype("<i2").tobytes())
    np.testing.assert_array_equal(read("a.wav", (1, 60, 1), "int16").ravel(), codes[:60])
    np.testing.assert_array_equal(read("a.wav", (120,)), np.pad(codes, (0, 20)) / 32768)
    Path("cut.wav").write_bytes(Path("a.wav").read_bytes()[:-100])
    said = []
    np.testing.assert_array_equal(read("cut.wav", (None,), "int16", say=said.append), codes[:50])
    assert "not as far as its header says" in said[0]


@pytest.mark.parametrize(
    ("file", "shape", "options", "says"),
    [
        ("cut.png", (6, 8, 3), {}, "cut.png is cut short"),
        ("huge.png", (6, 8, 3), {}, "huge.png has too many pixels"),
        ("text.jpg", (6, 8, 3), {}, "text.jpg is not a"),
        ("float.tif", (6, 8, 3), {}, "black and white are unknown"),
        ("rgb.png", (1, 784), {}, "rgb.png is a photograph, but"),
        ("rgb.png", ("batch", 784), {}, "rgb.png is a photograph, but"),
        ("rgb.png", (1, 4, 6, 8), {}, "1 or 3 channels"),
        ("rgb.png", (1, 3, 6, 8), {"layout": "nhwc"}, "in the order NHWC"),
        ("rgb.png", (6, 8, 3), {"mean": 127, "std": 0.5}, "--pixels"),
        ("rgb.png", (6, 8, 3), {"std": 0}, "above 0"),
        ("rgb.png", (6, 8, 3), {"mean": [1, 2]}, "one number, or three"),
        ("rgb.png", (6, 8, 1), {"mean": MEAN}, "one channel"),
        ("a.wav", ("batch", 2), {}, "no waveform"),
        ("a.wav", (1, 80, 3000), {}, "spectrogram"),
        ("a.wav", ("batch", 80, "frames"), {}, "spectrogram"),
        ("a.wav", (1, 100), {"mean": 0.5}, "--mean is for photographs"),
        ("silent.wav", (1, 100), {}, "holds no sound"),
    ],
)
def test_what_cannot_be_fitted_is_named(tmp_path, file, shape, options, says):
    whole = (tmp_path / "rgb.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + whole[24:29]
    huge = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    for name, content in {"cut.png": whole[:90], "huge.png": huge, "text.jpg": b"<html>"}.items():
        (tmp_path / name).write_bytes(content)
    Image.fromarray(PLANES[0].astype("float32")).save("float.tif")
    soundfile.write("a.wav", tone(8000), 8000)
    soundfile.write("silent.wav", tone(8000, 0), 8000)
    with pytest.raises(sw.Error, match=says):
        read(file, shape, **options)
