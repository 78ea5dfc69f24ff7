"""Single layers and whole models beside PyTorch's, on one thread and on all."""

from examples.benchmarks.harness import Case, Entry, Target
from examples.benchmarks.layer_steps import RESNET, Work, agrad_step, bare_products, torch_step

Products = tuple[tuple[int, int, int, int], ...]


def product(m: int, k: int, n: int, count: int = 1) -> Products:
    """One product of the forward, then the two that it takes to go back through it."""
    return (count, m, k, n), (count, k, m, n), (count, m, n, k)


def conv_products(batch: int, inputs: int, outputs: int, kernel: int, side: int) -> Products:
    return product(outputs, inputs * kernel**2, batch * side**2)


def conv(kernel: int, inputs: int, outputs: int, side: int, groups: int = 1) -> Work:
    kind = "depthwise" if groups > 1 else f"{inputs} to {outputs}"
    return Work(
        f"{kernel} x {kernel} convolution, {kind}, 8 x {inputs} x {side} x {side}",
        "Conv2d",
        (inputs, outputs, kernel, 1, kernel // 2, 1, groups, False),
        (8, inputs, side, side),
        conv_products(8, inputs, outputs, kernel, side) if groups == 1 else (),
    )


def lstm(steps: int, batch: int, inputs: int, hidden: int) -> Work:
    loop = ((1, batch, hidden, 4 * hidden), (1, batch, 4 * hidden, hidden)) * steps
    weights = (1, 4 * hidden, steps * batch, hidden)
    return Work(
        f"LSTM of {hidden}, {steps} x {batch} x {inputs}",
        "LSTM",
        (inputs, hidden),
        (steps, batch, inputs),
        (*product(steps * batch, inputs, 4 * hidden), *loop, weights),
    )


def encoder_layer(batch: int, tokens: int, width: int, heads: int) -> Work:
    rows, stack, head = batch * tokens, batch * heads, width // heads
    return Work(
        f"Transformer encoder layer, {batch} x {tokens} x {width}",
        "TransformerEncoderLayer",
        (width, heads, 4 * width, 0.0, "gelu", 1e-5, True),
        (batch, tokens, width),
        product(rows, width, 3 * width)
        + product(tokens, head, tokens, stack)
        + product(tokens, tokens, head, stack)
        + product(rows, width, width)
        + product(rows, width, 4 * width)
        + product(rows, 4 * width, width),
    )


def resnet(batch: int) -> Work:
    products = conv_products(batch, 3, 64, 7, 112)[::2]  # the images need no gradient
    products += conv_products(batch, 64, 64, 3, 56) * 4 + product(batch, 512, 1000)
    for width, side in [(128, 28), (256, 14), (512, 7)]:
        products += conv_products(batch, width // 2, width, 3, side)
        products += conv_products(batch, width // 2, width, 1, side)
        products += conv_products(batch, width, width, 3, side) * 3
    return Work(f"ResNet-18, {batch} x 3 x 224 x 224", RESNET, (), (batch, 3, 224, 224), products)


def cases(limit: float, *works: Work, memory: bool = False, rounds: int = 7) -> list[Case]:
    measures = {"agrad": agrad_step, "PyTorch": torch_step, "products alone": bare_products}
    return [
        Case(
            f"{work.title}, {'one thread' if one_thread else 'all threads'}",
            {
                name: Entry(measure, (work, one_thread))
                for name, measure in measures.items()
                if work.products or measure is not bare_products
            },
            (Target("ms", ("PyTorch",), limit), *[Target("MB", ("PyTorch",), 1.0)] * memory),
            rounds,
        )
        for work in works
        for one_thread in (True, False)
    ]


FUSED = cases(
    1.0,
    Work("GELU, 512 x 768", "GELU", (), (512, 768)),
    Work("GELU, 2048 x 3072", "GELU", (), (2048, 3072)),
    Work("SiLU, 2048 x 768", "SiLU", (), (2048, 768)),
    Work("Layer norm, 512 x 768", "LayerNorm", (768,), (512, 768)),
    Work("Layer norm, 4096 x 768", "LayerNorm", (768,), (4096, 768)),
    Work("Batch norm, 16 x 64 x 56 x 56", "BatchNorm2d", (64,), (16, 64, 56, 56)),
    Work("Max pooling, 8 x 64 x 112 x 112", "MaxPool2d", (3, 2, 1), (8, 64, 112, 112)),
) + cases(
    5.0,
    Work("GELU without Numba, 512 x 768", "GELU", (), (512, 768), numba=False),
    Work("GELU without Numba, 2048 x 3072", "GELU", (), (2048, 3072), numba=False),
)
WITH_PRODUCTS = cases(
    1.5,
    conv(3, 64, 64, 56),
    conv(3, 256, 256, 14),
    conv(1, 256, 64, 56),
    conv(3, 128, 128, 56, groups=128),
    lstm(64, 32, 128, 256),
)
MODELS = cases(1.15, resnet(8), encoder_layer(8, 128, 512, 8), memory=True, rounds=5)
