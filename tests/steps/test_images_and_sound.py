"""The steps `image` and `audio`, by value against plain decodes."""

import io
import json
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from helpers import columns, contents, converted, file, manifest, misused, refused
from measure import measure
from PIL import Image, ImageOps

import shardtool

pytestmark = pytest.mark.slow


def scene(width=403, height=301):
    """It is smooth, and no turn or flip leaves it as it was."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return Image.fromarray((np.dstack([x, y, np.sin(5 * x * y) ** 2]) * 255).astype("uint8"))


def saved(image, format, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(data := io.BytesIO(), format, **options)
    return data.getvalue()


def decoded(data):
    return Image.open(io.BytesIO(data))


def photos():
    """Each file, with the upright RGB picture that it shows."""
    rgb, grey = scene(), scene().convert("L")
    hidden = rgb.convert("RGBA")
    hidden.putalpha(Image.fromarray(np.tri(301, 403, dtype="uint8") * 255))
    on_white = Image.new("RGB", rgb.size, "white")
    on_white.paste(hidden, mask=hidden)
    turned = [saved(rgb, "JPEG", n, quality=98) for n in range(1, 9)]
    turned += [saved(rgb, format, 6) for format in ("PNG", "TIFF", "WEBP")]
    return [
        *((data, ImageOps.exif_transpose(decoded(data))) for data in turned),
        (saved(rgb.convert("CMYK"), "JPEG", quality=98), rgb),
        (saved(grey, "JPEG", quality=98, progressive=True), grey.convert("RGB")),
        (
            saved(Image.fromarray(np.asarray(grey).astype("uint16") * 257), "PNG"),
            grey.convert("RGB"),
        ),
        (saved(hidden, "PNG"), on_white),
        (saved(rgb.quantize(), "GIF"), rgb.quantize().convert("RGB")),
    ]


@pytest.mark.parametrize(
    "settings, plain",
    [
        ("size=48x32", lambda image: ImageOps.fit(image, (48, 32))),
        ("short=60", lambda image: ImageOps.cover(image, (60, 60))),
        ("short=900 long=100", lambda image: ImageOps.contain(image, (100, 100))),
        ("long=900", lambda image: image),
    ],
)
def test_real_photos_agree_with_a_plain_decode(settings, plain):
    files, pictures = zip(*photos(), strict=True)
    found = converted({"image": [*files, None]}, steps=[f"image image {settings} format=png"])
    *rows, null = found.to_pylist()
    assert set(null.values()) == {None}
    for number, (row, picture) in enumerate(zip(rows, pictures, strict=True)):
        image, expected = decoded(row["image"]), plain(picture)
        assert (image.format, image.mode, dict(image.getexif())) == ("PNG", "RGB", {}), number
        assert image.size == expected.size == (row["image_width"], row["image_height"]), number
        assert np.abs(np.asarray(image, int) - np.asarray(expected)).mean() < 1.5, number


def test_with_no_setting_the_bytes_stay_and_otherwise_the_format_does():
    files, pictures = zip(*photos(), strict=True)
    found = converted({"image": list(files)}, steps=["image image"]).to_pydict()
    assert found["image"] == list(files) and found["image_width"] == [p.width for p in pictures]
    small = converted({"image": [files[0], files[-1]]}, steps=["image image short=9"])["image"]
    assert [decoded(data).format for data in small.to_pylist()] == ["JPEG", "PNG"]
    assert shardtool.open("out").prepare({"image": files[0]})["image"][0] == small[0]
    assert manifest()["media"] == {"image": {"kind": "image"}}


def test_a_mask_has_its_images_geometry_and_no_new_value():
    classes = np.zeros((301, 403), "uint8")
    classes[40:200, 90:170], classes[220:, 250:] = 7, 200
    mask = Image.fromarray(classes).convert("P")
    mask.putpalette(bytes(range(256)) * 3)
    table = {
        "image": [saved(Image.fromarray(classes).convert("RGB"), "JPEG")],
        "mask": [saved(mask, "PNG")],
    }
    (row,) = converted(
        table, steps=["image image size=40", "image mask size=40 mask=true"]
    ).to_pylist()
    found = decoded(row["mask"])
    assert found.getpalette() == mask.getpalette() and set(np.unique(found)) == {0, 7, 200}
    is_bright = np.asarray(decoded(row["image"]))[..., 0] > 100
    assert (is_bright == (np.asarray(found) == 200)).mean() > 0.99
    assert manifest()["media"]["mask"] == {"kind": "image", "mask": True}
    with misused("a mask is stored as PNG"):
        converted(table, steps=["image mask mask=true format=jpeg"])


def claiming(width, height):
    """A PNG whose header has this size."""
    data = saved(scene(4, 4), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_a_file_that_does_not_decode_is_a_bad_row_with_its_path():
    good = saved(scene(), "JPEG")
    bad = {"cut": good[:-900], "empty": b"", "huge": claiming(60_000, 60_000), "page": b"<html>"}
    for name, data in {**bad, "whole": good}.items():
        file(f"in/cats/{name}.jpg", data), file("in/dogs/a.jpg", good)
    with refused("column 'image': 'cats/cut.jpg' cannot be decoded: image file is truncated"):
        converted("in", steps=["image image short=8", "drop path"])
    steps = ["shuffle", "image image", "sort path"]
    found = converted("in", steps=steps, skip_bad_rows=True, rejects="bad.jsonl")
    assert found["path"].to_pylist() == ["cats/whole.jpg", "dogs/a.jpg"]
    reasons = [json.loads(line)["reason"] for line in Path("bad.jsonl").read_text().splitlines()]
    assert sorted(re.search(r"cats/(\w+)", reason)[1] for reason in reasons) == list(bad)


def test_hugging_faces_images_keep_their_paths():
    images = pa.array([{"bytes": saved(scene(), "PNG"), "path": "a.png"}, None])
    one, other = converted({"image": images}, steps=["image image size=5"])["image"].to_pylist()
    assert (decoded(one["bytes"]).size, one["path"], other) == ((5, 5), "a.png", None)


def test_the_bytes_do_not_depend_on_the_budget():
    for number in range(40):
        file(f"in/{number % 2}/{number}.png", saved(scene(90 + number, 80), "PNG"))
    file("in/0/large.png", saved(scene(2200, 1800), "PNG", compress_level=1))
    job = {"steps": ["image image short=20", "shuffle"], "format": "webdataset"}
    shardtool.convert("in", "roomy", **job)
    shardtool.convert("in", "tight", **job, max_memory="420MB")
    assert contents("tight") == contents("roomy")


@pytest.mark.memory
def test_a_large_image_is_refused_once_and_then_stays_within_the_figure():
    for name, side in (("a/1", 4000), ("b/2", 6000)):
        file(f"in/{name}.png", saved(Image.new("RGBA", (side, side), (1, 2, 3, 4)), "PNG"))
    command = ["shardtool", "convert", "in", "-o", "out", "--step", "image image short=64"]
    refusal = measure([*command, "--max-memory", "400MB"])
    figure = int(re.search(r"takes .* to decode. Use --max-memory (\d+)MB", refusal.messages)[1])
    done = measure([*command, "--max-memory", f"{figure}MB"])
    assert refusal.peak <= 400e6 and not done.status and done.peak <= figure * 1e6, done
    assert columns("out")["image_width"] == [64, 64]


def tone(rate, seconds=1, loudness=0.5):
    return loudness * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def sound(samples, rate, format, subtype=None):
    soundfile.write(data := io.BytesIO(), samples, rate, subtype, format=format)
    return data.getvalue()


def heard(data):
    return soundfile.read(io.BytesIO(data))


def test_sound_is_resampled_and_mixed_down():
    stereo = np.stack([tone(44_100, loudness=0.8), tone(44_100, loudness=0.2)], axis=1)
    files = [sound(stereo, 44_100, format) for format in ("WAV", "FLAC", "OGG", "MP3")]
    files += [sound(stereo, 44_100, "WAV", "FLOAT"), sound(tone(8000), 8000, "WAV")]
    found = converted({"audio": files}, steps=["audio audio rate=16000 channels=1"]).to_pylist()
    for number, row in enumerate(found):
        samples, rate = heard(row["audio"])
        assert (row["audio"][:4], rate, row["audio_seconds"]) == (b"fLaC", 16_000, 1), number
        assert np.abs(samples - tone(16_000))[800:-800].max() < 0.03, number
    assert converted({"audio": files}, steps=["audio audio"])["audio"].to_pylist() == files


def test_samples_are_never_clipped_and_keep_their_bits():
    square, levels = np.sign(tone(44_100)), np.array([-32768, -1, 0, 1, 32767], "int16")
    files = [sound(square, 44_100, "WAV"), sound(tone(16_000, loudness=3), 16_000, "WAV", "FLOAT")]
    steps = ["audio audio rate=16000 format=wav"]
    found = converted({"audio": [*files, sound(levels, 16_000, "FLAC")]}, steps=steps)["audio"]
    overshooting, loud, exact = (heard(data)[0] for data in found.to_pylist())
    assert 0.99 < np.abs(overshooting).max() <= 1 and (np.abs(overshooting) > 0.999).mean() < 0.01
    assert np.abs(loud - tone(16_000, loudness=1)).max() < 1e-4
    assert (exact * 32768).tolist() == levels.tolist()


def test_a_sound_file_that_is_cut_short_is_a_bad_row():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 64_000)
    whole = [sound(noise, 16_000, format) for format in ("WAV", "FLAC", "OGG", "MP3")]
    files = [*whole, *(data[: len(data) * 2 // 3] for data in whole), b"", b"<html>"]
    found = converted({"audio": files}, steps=["audio audio"], skip_bad_rows=True)
    assert found.to_pydict() == {"audio": whole, "audio_seconds": [4] * 4}
