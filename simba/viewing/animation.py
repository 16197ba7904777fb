"""Draws a clip as an animated GIF: upright, from the front and, in 3D, from the side."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from simba.data.clips import presence
from simba.layouts import Layout

MARK = b"Drawn by Simba"
MILLISECONDS_PER_FRAME = 40
_PAPER, _INK, _LEFT, _RIGHT, _FAINT, _OTHERS = range(6)
_PALETTE = [255, 255, 255, 50, 56, 66, 0, 114, 178, 213, 94, 0, 150, 156, 165]
_PALETTE += [0, 158, 115, 204, 121, 167, 180, 150, 0]  # The trunks of further persons.
_MARGIN = 0.1


def _up_axis(layout: Layout, coordinates: int) -> int:
    up = "xyz".index(layout.up[-1])
    return up if up < coordinates else 1  # Without depth, a z-up layout can only be drawn along y.


def view_titles(layout: Layout, coordinates: int) -> list[str]:
    up = _up_axis(layout, coordinates)
    upwards = "-" * layout.up.startswith("-") + "xyz"[up]
    across = (axis for axis in "xyz"[:coordinates] if axis != upwards[-1])
    return [
        f"{view}: {a} across, {upwards} up"
        for view, a in zip(("front", "side"), across, strict=False)
    ]


def views(keypoints: np.ndarray, layout: Layout) -> list[np.ndarray]:
    """Each view's points in [0, 1], to the right and down, on one scale."""
    up = _up_axis(layout, keypoints.shape[-1])
    seen = keypoints[presence(keypoints)].reshape(-1, keypoints.shape[-1])
    low, high = seen.min(0), seen.max(0)
    points = (keypoints - (low + high) / 2) / ((high - low).max() or 1) * (1 - 2 * _MARGIN)
    down = points[..., up] * (1 if layout.up.startswith("-") else -1)
    across = [axis for axis in range(keypoints.shape[-1]) if axis != up]
    return [np.stack([points[..., axis], down], -1) + 0.5 for axis in across]


def animate(
    keypoints: np.ndarray,
    layout: Layout,
    caption: str = "",
    size: int = 360,
    most_frames: int = 300,
) -> bytes:
    """The left side is blue and the right orange. Each person has a number and a colour.

    A longer clip is thinned to `most_frames`.
    """
    colours = [_INK] * len(layout.joints)
    for left, right in layout.mirror:
        colours[left], colours[right] = _LEFT, _RIGHT
    panels, present = views(keypoints, layout), presence(keypoints)
    titles, several = view_titles(layout, keypoints.shape[-1]), present.any(0).sum() > 1
    font, width, images = ImageFont.load_default(max(10, size // 24)), max(2, size // 120), []
    paper = Image.new("P", (size * len(panels), size), _PAPER)
    paper.putpalette(_PALETTE)
    (draw := ImageDraw.Draw(paper)).text((6, 4), caption, _INK, font)
    for number, title in enumerate(titles, 1):
        draw.text((number * size - 6, size - 4), title, _FAINT, font, anchor="rd")
    for frame in range(0, len(keypoints), -(-len(keypoints) // most_frames)):
        draw = ImageDraw.Draw(image := paper.copy())
        for number, panel in enumerate(panels):
            for person in np.flatnonzero(present[frame]).tolist():
                points = ((panel[frame, person] + [number, 0]) * size).tolist()
                own = _OTHERS + (person - 1) % 3 if person else _INK
                for point, parent, colour in zip(points, layout.parents, colours, strict=True):
                    draw.line([*point, *points[parent]], own if colour == _INK else colour, width)
                    draw.circle(point, width, own if several or colour == _INK else colour)
                if several:
                    x, y = min(points, key=lambda point: point[1])
                    draw.text((x, y - 2 * width), str(person + 1), own, font, anchor="md")
        draw.text((6, size - 4), str(frame), _FAINT, font, anchor="ld")
        images.append(image)
    images[0].save(
        gif := BytesIO(), "GIF", save_all=True, append_images=images[1:],
        duration=MILLISECONDS_PER_FRAME, loop=0, comment=MARK,
    )  # fmt: skip
    return gif.getvalue()
