"""Show where a pretrained ResNet-18 looks, with Grad-CAM and integrated gradients.

    pip install ".[examples]"
    python examples/explain_images.py [IMAGE ...]

Each image is a task, and all share one model. Their arithmetic runs under `ag.compute`, so the loop
stays free, and each task reads its own activations through a `task_only` hook.
"""

from __future__ import annotations

import argparse
import asyncio
import io
import json
import sys
import textwrap
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib import font_manager
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps, UnidentifiedImageError
from scipy.ndimage import gaussian_filter
from tqdm import tqdm

import agrad as ag
from agrad import nn
from agrad.nn import functional as F

if __package__:
    from examples.gpt2 import fetch
    from examples.resnet import ResNet18
else:
    from gpt2 import fetch
    from resnet import ResNet18

Floats: TypeAlias = NDArray[np.float32]

MODEL = "timm/resnet18.a1_in1k"
NAMES_FROM = "microsoft/resnet-50"  # timm's files lack the names of ImageNet's classes
SIZE = 224  # pixels on a side, as the model was trained
BLUR = 16  # pixels: the deviation of the blur that integrated gradients start from
BATCH = 4  # points of the path in one pass, and...
AT_ONCE = 4  # ...images under way: together they bound the memory


class Classifier(NamedTuple):
    network: ResNet18
    names: Sequence[str]
    mean: Floats
    std: Floats
    crop: float  # the share of the shorter side that the model sees

    def normalized(self, image: Image.Image) -> Floats:
        """The network's input, of shape (3, height, width)."""
        return ((np.asarray(image, np.float32) / 255 - self.mean) / self.std).transpose(2, 0, 1)


class Explanation(NamedTuple):
    image: Image.Image
    label: str
    probability: float
    grad_cam: Floats  # one value for each position of the last convolution
    attributions: Floats  # one for each input; they should add up to `rise`
    rise: float  # of the label's logit, from the blurred image to this one


def load_classifier(model: str) -> Classifier:
    config = json.loads(fetch(model, "config.json").read_bytes())
    if config.get("architecture") != "resnet18":
        raise ValueError(f"{model} is not a ResNet-18 in timm's format, such as {MODEL}.")
    state = ag.load(fetch(model, "model.safetensors"))
    network = ResNet18(config["num_classes"], width=config["num_features"] // 8)
    network.load_state_dict(state)
    network.eval().requires_grad_(False)
    names = config.get("label_names") or [f"class {n}" for n in range(config["num_classes"])]
    if model == MODEL:
        labels = json.loads(fetch(NAMES_FROM, "config.json").read_bytes())["id2label"]
        names = [labels[str(number)].split(",")[0] for number in range(len(labels))]
    inputs = config["pretrained_cfg"]
    mean, std = (np.array(inputs[key], np.float32) for key in ("mean", "std"))
    return Classifier(network, names, mean, std, inputs["crop_pct"])


def read_image(path: Path, crop: float) -> Image.Image:
    """The middle of a picture as a viewer shows it: upright, on white, in 8-bit RGB."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            is_16_bit = image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM")
    except UnidentifiedImageError:
        raise ValueError(f"{path} is not an image that Pillow reads. Try JPEG or PNG.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {path}: {cause}") from error
    if is_16_bit:  # Pillow's own conversion would clip at 255, and leave a white square
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError(
            f"{path} holds signed or 32-bit numbers, which do not say what is black and what is "
            "white. Save it with 8 or 16 bits, unsigned."
        )
    white = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    side = min(image.size) * crop
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return image.resize(
        (SIZE, SIZE), Image.Resampling.BICUBIC, (left, top, left + side, top + side)
    )


def grad_cam(network: ResNet18, x: Floats) -> tuple[Floats, Floats]:
    """The logits, and the last feature maps weighted by their effect on the largest one."""
    features: list[ag.Tensor] = []

    def keep(module: nn.Module, args: object, output: ag.Tensor) -> ag.Tensor:
        features.append(output.detach().requires_grad_())  # the graph starts here
        return features[0]

    with network.layer4.register_forward_hook(keep, task_only=True):
        logits = network(x[None])[0]
    (slopes,) = ag.grad_sync(logits[logits.argmax()], features)
    heat = F.relu((slopes.mean((2, 3), keepdims=True) * features[0]).sum(1))
    return logits.numpy(), heat.numpy()[0]


def integrated_gradients(
    network: ResNet18, x: Floats, blurred: Floats, label: int, steps: int, bar: tqdm
) -> tuple[Floats, float]:
    """Each input's part in the label's logit, and that logit for the blurred image.

    A part is the input's change times its mean gradient on the straight path from there, by the
    midpoint rule. A path from grey would credit whatever is bright or dark, such as the sky.
    """
    slope = ag.func.grad(lambda points: network(points)[:, label].sum())
    # The logit rises fastest as the first detail comes in, so the points crowd at the start.
    edges = np.linspace(0, 1, steps + 1, dtype=np.float32) ** 2
    shares, widths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    total = np.zeros_like(x)
    for start in range(0, steps, BATCH):
        points = slice(start, start + BATCH)
        slopes = slope(blurred + np.multiply.outer(shares[points], x - blurred))
        total += np.tensordot(widths[points], slopes, 1)
        bar.update(len(slopes))
    return (x - blurred) * total, network(blurred[None])[0, label].item()


def explain(classifier: Classifier, image: Image.Image, steps: int, bar: tqdm) -> Explanation:
    network, x = classifier.network, classifier.normalized(image)
    blurred = classifier.normalized(image.filter(ImageFilter.GaussianBlur(BLUR)))
    logits, heat = grad_cam(network, x)
    label = int(logits.argmax())
    attributions, start = integrated_gradients(network, x, blurred, label, steps, bar)
    probability, rise = F.softmax(logits, 0)[label].item(), float(logits[label]) - start
    return Explanation(image, classifier.names[label], probability, heat, attributions, rise)


async def explain_all(
    classifier: Classifier, images: Sequence[Image.Image], steps: int
) -> list[Explanation]:
    room = asyncio.Semaphore(AT_ONCE)

    async def one(image: Image.Image) -> Explanation:
        async with room:
            return await ag.compute(explain, classifier, image, steps, bar)

    with tqdm(total=steps * len(images), unit="gradient", disable=None) as bar:
        return await asyncio.gather(*map(one, images))


def caption(text: str) -> str:
    """Text for the picture, on at most two lines, with escapes for what the font lacks."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    shown = (c if c.isprintable() and font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in text)
    lines = textwrap.wrap("".join(shown), 30)
    return "\n".join(lines if len(lines) < 3 else [lines[0] + "…", "".join(lines)[-30:]])


def draw(paths: Sequence[Path], results: Sequence[Explanation], kind: str) -> bytes:
    """A row for each image: as the model saw it, and under each of the two heat maps."""
    figure = Figure(figsize=(9, 3.3 * len(results)), layout="constrained")
    rows = figure.subplots(len(results), 3, squeeze=False)
    for path, result, (photo, cam, path_sum) in zip(paths, results, rows, strict=True):
        strength = gaussian_filter(np.abs(result.attributions).sum(0), 2)
        photo.imshow(result.image)
        for axes, heat in ((cam, result.grad_cam), (path_sum, strength)):
            axes.imshow(result.image.convert("L"), cmap="gray", vmin=0, vmax=255)
            axes.imshow(
                heat / (np.quantile(heat, 0.995) or 1),
                "inferno",
                alpha=0.7,
                vmin=0,
                vmax=1,
                extent=photo.images[0].get_extent(),
                interpolation="bicubic",
            )
        label = caption(f"{result.label}, {result.probability:.0%}")
        titles = (caption(path.name), f"Grad-CAM\n{label}", f"Integrated gradients\n{label}")
        for axes, title in zip((photo, cam, path_sum), titles, strict=True):
            axes.set_title(title, fontsize=10, parse_math=False)
            axes.set_axis_off()
    figure.supxlabel("Brighter counts for more. Each map has its own scale.", fontsize=9)
    figure.savefig(picture := io.BytesIO(), format=kind, dpi=100)
    return picture.getvalue()


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("images", nargs="*", type=Path, help="without any, scikit-learn's two photographs")
    add("--output", type=Path, default="explanations.png", help="default: %(default)s")
    add("--model", default=MODEL, help="a name on the Hub, or a folder; default: %(default)s")
    add("--steps", type=int, default=32, help="of integrated gradients; default: %(default)s")
    args = parser.parse_args(argv)
    samples = Path(str(files("sklearn"))) / "datasets" / "images"
    args.images = args.images or [samples / "china.jpg", samples / "flower.jpg"]
    if args.steps < 1:
        parser.error(f"--steps must be at least 1, not {args.steps}")
    if args.output.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        parser.error(f"--output must end in .png, .jpg, .svg or .pdf, unlike {args.output}")
    if not args.output.parent.is_dir():
        parser.error(f"the folder of --output {args.output} does not exist")
    if args.output.resolve() in [path.resolve() for path in args.images]:
        parser.error(f"{args.output} is one of the images. Name another --output")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    try:
        classifier = load_classifier(args.model)
        images = [read_image(path, classifier.crop) for path in args.images]
        results = asyncio.run(explain_all(classifier, images, args.steps))
        args.output.write_bytes(draw(args.images, results, args.output.suffix[1:].lower()))
    except (OSError, ValueError, RuntimeError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit("Stopped.") from None
    for path, result in zip(args.images, results, strict=True):
        print(
            f"{path.name}: {result.label}, {result.probability:.1%}. The attributions add up to "
            f"{result.attributions.sum():.2f}, and blurring costs the logit {result.rise:.2f}."
        )
    print(f"Saved {args.output}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may hold any character
    main()
