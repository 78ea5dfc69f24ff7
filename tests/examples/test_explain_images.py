"""The example that explains images, on a narrow ResNet-18 with random weights."""

import asyncio
import json
import os
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import ExifTags, Image
from tqdm import tqdm

import agrad as ag
from examples import explain_images
from examples.resnet import ResNet18

_rows, _columns = np.mgrid[:48, :64]
GREY = (_rows * 2 + _columns * 2).astype(np.uint8)
COLOUR = np.stack([GREY, _rows * 5, 255 - _columns * 3], -1).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    ag.nn.manual_seed(0)
    ag.save(ResNet18(3, width=4).state_dict(), folder / "model.safetensors")
    config = {"architecture": "resnet18", "num_classes": 3, "num_features": 32}
    config["pretrained_cfg"] = {"mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": 0.95}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture
def command(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(explain_images, "SIZE", 64)
    return lambda *args: explain_images.main(["--model", folder, "--steps", "2", *args])


def test_the_sample_photographs_give_a_picture(command, capsys):
    command()
    assert re.match(r"china.jpg: class \d, .*\nflower.jpg: .*\nSaved", capsys.readouterr().out)
    with Image.open("explanations.png") as picture:
        assert picture.size == (900, 660)


def test_images_that_are_explained_together_get_what_each_gets_alone(folder):
    classifier = explain_images.load_classifier(folder)
    images = [Image.fromarray(x) for x in (COLOUR, COLOUR[::-1], 255 - COLOUR)]
    together = asyncio.run(explain_images.explain_all(classifier, images, 16))
    for image, result in zip(images, together, strict=True):
        alone = explain_images.explain(classifier, image, 16, tqdm(disable=True))
        assert np.array_equal(result.grad_cam, alone.grad_cam)
        assert np.array_equal(result.attributions, alone.attributions)
        assert result.attributions.sum() == pytest.approx(result.rise, rel=0.1)


def turned(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif, quality=98)


def with_alpha(pixels):
    """Black where it is transparent, which is on the left."""
    alpha = np.where(_columns < 32, 0, 255).astype(np.uint8)
    return Image.fromarray(np.dstack([pixels, alpha]) * (alpha > 0)[..., None])


def on_white(pixels):
    return np.where((_columns < 32)[..., None], 255, np.atleast_3d(pixels)).squeeze()


WIDE = GREY.astype(np.uint16) * 257
FORMS = {
    "turned.jpg": (turned, COLOUR),
    "turned.png": (turned, COLOUR),
    "turned.webp": (turned, COLOUR),
    "turned.tiff": (turned, COLOUR),
    "grey.jpg": (Image.fromarray(GREY).save, GREY),
    "alpha.png": (with_alpha(COLOUR).save, on_white(COLOUR)),
    "grey_alpha.png": (with_alpha(GREY).save, on_white(GREY)),
    "palette_alpha.gif": (with_alpha(GREY).convert("RGBA").save, on_white(GREY)),
    "cmyk.jpg": (Image.fromarray(COLOUR).convert("CMYK").save, COLOUR),
    "cmyk.tiff": (Image.fromarray(COLOUR).convert("CMYK").save, COLOUR),
    "16_bit.png": (Image.fromarray(WIDE).save, GREY),
    "16_bit.pgm": (Image.fromarray(WIDE.astype(np.int32)).save, GREY),
    "16_bit_big_endian.tiff": (Image.fromarray(WIDE.astype(">u2")).save, GREY),
    "really_a_png.jpg": (lambda path: Image.fromarray(COLOUR).save(path, "png"), COLOUR),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_picture_reads_as_a_viewer_shows_it(name, tmp_path):
    save, shown = FORMS[name]
    save(tmp_path / name)
    Image.fromarray(shown).save(tmp_path / "clean.bmp")
    got, clean = (explain_images.read_image(tmp_path / x, 0.95) for x in (name, "clean.bmp"))
    assert (got.mode, got.size) == ("RGB", (224, 224))
    assert np.abs(np.asarray(got, float) - clean).mean() < 3


def truncated(path):
    Image.fromarray(COLOUR).save(path, "jpeg")
    path.write_bytes(path.read_bytes()[:-200])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("<html>Not found</html>"), "is not an image"),
        (lambda path: path.touch(), "is not an image"),
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (truncated, "truncated"),
        (lambda path: Image.fromarray(GREY / np.float32(255)).save(path, "tiff"), "32-bit"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_nothing_is_written(
    make, message, command, tmp_path
):
    make(tmp_path / "bad.jpg")
    with pytest.raises(SystemExit, match=f"bad.jpg.*{message}"):
        command("bad.jpg")
    assert not os.path.exists("explanations.png")


def test_a_files_name_stays_text_in_the_picture(command):
    names = [r"$\bad{$ <b>&.png", "é\n\U0001f9ea.png", "x" * 200 + "_7.png"]
    for name in names:
        Image.fromarray(COLOUR).save(name)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        command("--output", "out.svg", *names)
    texts = {text.strip() for text in ElementTree.parse("out.svg").getroot().itertext()}
    assert {names[0], r"é\n\U0001f9ea.png", "x" * 24 + "_7.png"} <= texts


@pytest.mark.parametrize(
    ("output", "message"),
    [("a.png", "one of the images"), ("no/b.png", "does not exist"), ("b", r"must end in \.png")],
)
def test_an_output_that_cannot_be_used_is_refused_at_once(output, message, command, capsys):
    with pytest.raises(SystemExit):
        command("a.png", "--output", output)
    assert re.search(message, capsys.readouterr().err)
