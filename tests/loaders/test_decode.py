"""decode=True, judged by the arrays that the files were made from."""

import io
import os

import numpy as np
import pyarrow as pa
import pytest
from helpers import each_format, file, misused, refused
from PIL import Image

import shardtool

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
each_framework = pytest.mark.parametrize("framework", ["torch", "tensorflow"])
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")
WAVE = np.arange(-300, 300, dtype="float32") / 512


def saved(pixels, format="png", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(data := io.BytesIO(), format, **options)
    return data.getvalue()


def recorded(samples, format="wav", rate=8000, **options):
    import soundfile

    soundfile.write(data := io.BytesIO(), samples, rate, format=format, **options)
    return data.getvalue()


def batch_of(files, framework="torch", **options):
    shardtool.convert({"v": files}, "out", overwrite=True)
    (batch,) = getattr(shardtool.open("out"), f"to_{framework}")(**{"decode": True} | options)
    return batch


def channels_last(values, framework):
    return np.moveaxis(values.numpy(), -3, -1) if framework == "torch" else values.numpy()


@each_format
@each_framework
def test_a_folder_of_jpegs_and_pngs(format, framework):
    file("in/cat/a.jpg", saved(PIXELS, "jpeg")), file("in/dog/b.png", saved(PIXELS))
    shardtool.convert("in", "out", format=format)
    (batch,) = getattr(shardtool.open("out"), f"to_{framework}")(decode=True)
    found = channels_last(batch["image"], framework)
    assert found.dtype == "uint8" and batch["label"].numpy().tolist() == [0, 1]
    assert np.array_equal(found, [np.asarray(Image.open("in/cat/a.jpg")), PIXELS])


@each_framework
def test_photos_of_every_kind(framework):
    exif, grey = Image.Exif(), PIXELS[..., 0]
    exif[0x0112] = 6
    hidden = np.dstack([PIXELS, np.tile(np.array([0, 255], "uint8"), (4, 3))])
    palette = Image.fromarray(PIXELS).quantize(24)
    cases = [
        (saved(np.rot90(PIXELS), exif=exif), PIXELS),
        (saved(grey), np.dstack([grey] * 3)),
        (saved(grey.astype("uint16") * 257), np.dstack([grey] * 3)),
        (saved(hidden), np.where(hidden[..., 3:], PIXELS, 255)),
        (saved(palette), np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]),
        (saved(Image.fromarray(PIXELS).convert("CMYK"), "tiff"), PIXELS),
        (None, 0 * PIXELS),
    ]
    batch = batch_of([data for data, _ in cases], framework)
    assert np.array_equal(channels_last(batch["v"], framework), [right for _, right in cases])
    assert batch["v_mask"].numpy().tolist() == [True] * 6 + [False]


def test_shapes_that_differ(monkeypatch):
    files, right = [saved(PIXELS), saved(PIXELS[:2, :3])], [PIXELS, PIXELS[:2, :3]]
    right = [each.tolist() for each in right]
    assert [channels_last(each, "torch").tolist() for each in batch_of(files)["v"]] == right
    assert batch_of(files, "tensorflow")["v"].to_list() == right
    (lists,) = batch_of([files])["v"]
    assert [each.shape for each in lists] == [(3, 4, 6), (3, 2, 3)]
    monkeypatch.setattr("shardtool._loaders.tensorflow_media._MEASURED", 1)
    with pytest.raises(Exception, match='or pass decode="ragged"'):
        batch_of(files, "tensorflow")
    assert batch_of(files, "tensorflow", decode="ragged")["v"].to_list() == right


@each_framework
def test_sound(framework):
    files = [recorded(WAVE), recorded(WAVE, "flac", 16_000), recorded(WAVE, subtype="FLOAT")]
    batch = batch_of(files, framework)
    assert batch["v"].numpy().dtype == "float32" and np.array_equal(batch["v"], [WAVE] * 3)
    assert batch["v_rate"].numpy().tolist() == [8000, 16_000, 8000]
    long, short = batch_of([recorded(WAVE), recorded(WAVE[:50])], framework)["v"]
    assert np.array_equal(long, WAVE) and np.array_equal(short, WAVE[:50])
    stereo = np.stack([WAVE, -WAVE], axis=1)
    (found,) = batch_of([recorded(stereo)], framework)["v"]
    assert np.array_equal(found, stereo.T if framework == "torch" else stereo)


def test_it_runs_in_the_workers_and_leaves_other_bytes():
    from torch.utils.data import DataLoader

    shardtool.convert({"v": [saved(PIXELS)] * 4, "raw": [b"\0\1"] * 4}, "out")

    def note(batch):
        return os.getpid(), batch["v"], batch["raw"]

    rows = shardtool.open("out").to_torch(None, decode=True, transform=note)
    processes, images, raw = zip(*DataLoader(rows, None, num_workers=2), strict=True)
    assert len(set(processes) - {os.getpid()}) == 2
    assert {each.shape for each in images} == {(3, 4, 6)} and set(raw) == {b"\0\1"}


def test_bad_files_are_errors():
    jpeg, wav = saved(np.tile(PIXELS, (20, 20, 1)), "jpeg"), recorded(WAVE)
    for good, bad in [(jpeg, jpeg[:-500]), (jpeg, b"<html>"), (wav, wav[:-100]), (wav, b"")]:
        with refused("A file in 'v' is damaged"):
            batch_of([good, good, bad])
    with misused("image or sound files"):
        batch_of(pa.array([b"plain"]))
