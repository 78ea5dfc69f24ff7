"""Model-drawn digits to read back. How the service reads was not tuned on them: keep it so.

Each is an SVG path in a square of 100, with y downward.
"""

import re

import numpy as np

PATHS = {
    "0 oval": "M52 5 C20 5 18 95 50 95 C82 95 82 5 52 5",
    "0 round": "M48 8 C0 12 2 94 50 93 C98 92 96 6 44 10",
    "0 unclosed": "M45 8 C15 25 20 98 52 94 C84 88 80 20 60 10",
    "1 bar": "M52 4 C51 35 50 65 48 96",
    "1 with a flag": "M33 27 L56 5 L55 96",
    "1 with a base": "M34 22 L52 5 L52 93 M28 94 L77 94",
    "2 plain": "M24 28 C28 -4 80 0 74 32 C70 52 40 72 22 93 L80 92",
    "2 with a loop": "M27 22 C45 -8 85 10 66 55 C50 98 14 100 20 78 C28 58 58 84 82 93",
    "2 like a z": "M24 14 C45 2 72 4 72 16 L24 90 C45 86 62 88 82 90",
    "3 round": "M26 16 C60 -12 96 36 44 48 C100 48 78 116 23 86",
    "3 with a flat top": "M26 7 L73 7 L43 43 C98 40 82 114 23 87",
    "3 wide": "M18 13 C80 -12 92 38 40 47 C104 46 92 108 16 91",
    "4 open": "M28 6 L23 55 L78 54 M68 5 L67 96",
    "4 closed": "M64 96 L65 5 L16 67 L85 66",
    "4 slanted": "M44 5 C38 25 28 45 19 62 L83 60 M66 28 L61 97",
    "5 plain": "M76 7 L33 7 L28 46 C92 22 94 116 22 87",
    "5 in two strokes": "M33 9 L30 48 C88 30 88 108 25 90 M33 10 L80 5",
    "5 like an s": "M74 9 C30 -2 14 38 46 45 C96 56 74 112 22 86",
    "6 plain": "M68 7 C22 10 12 94 50 95 C88 94 84 36 28 62",
    "6 with a straight back": "M58 4 C40 28 16 70 34 89 C62 112 96 58 54 54 C42 54 33 60 28 68",
    "6 with a small loop": "M55 5 C24 30 20 96 52 95 C80 92 74 52 40 72 L36 88",
    "7 plain": "M20 8 L80 8 L40 96",
    "7 steep": "M27 8 L70 7 L60 96",
    "7 crossed": "M22 9 L76 7 L44 96 M36 53 L81 51",
    "8 in one stroke": "M68 15 C50 -10 4 18 50 48 C104 84 40 112 27 82 C20 58 78 42 68 15",
    "8 of two rings": "M50 5 C20 5 20 46 50 46 C80 46 80 5 50 5 "
    "M50 46 C12 46 12 95 50 95 C88 95 88 46 50 46",
    "8 open at the top": "M60 6 C20 2 18 32 50 50 C92 76 56 106 33 90 C12 68 64 44 78 14",
    "9 with a straight stem": "M72 16 C48 -12 4 30 34 47 C54 54 70 36 73 16 L68 96",
    "9 with a curl": "M73 32 C30 76 6 8 50 6 C92 6 84 118 27 88",
    "9 slanted": "M76 14 C50 -10 8 34 38 44 C56 48 70 30 77 15 L44 96",
}
# On a pad of 256: the scale, the slant, and the corner.
PLACEMENTS = {
    "large": (2.0, 0.0, (28, 28)),
    "small": (0.8, 0.0, (40, 140)),
    "leaning right": (1.6, -0.2, (70, 45)),
    "leaning left": (1.4, 0.12, (60, 30)),
}


def strokes(name, placement="large"):
    """The points of each stroke, on the pad."""
    found = []
    for command, numbers in re.findall(r"([MLC])([^MLC]+)", PATHS[name]):
        points = np.array(numbers.split(), float).reshape(-1, 2)
        if command == "M":
            found.append([points[0]])
            continue
        start = found[-1][-1]
        for t in np.linspace(0, 1, 9)[1:]:
            control = np.array([start, *points])
            while len(control) > 1:  # de Casteljau's algorithm
                control = (1 - t) * control[:-1] + t * control[1:]
            found[-1].append(control[0])
    scale, slant, corner = PLACEMENTS[placement]
    matrix = scale * np.array([[1, 0], [slant, 1]])
    return [(np.array(stroke) @ matrix + corner).round(1).tolist() for stroke in found]
