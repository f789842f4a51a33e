"""Boxes drawn on a photo."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from k210_host.vision.boxes import Detections

_GOLDEN_ANGLE = 137


def draw_boxes(photo: Image.Image, detections: Detections, names: Sequence[str]) -> Image.Image:
    picture = photo.copy()
    pen, line_px = ImageDraw.Draw(picture), max(2, max(photo.size) // 300)
    font = ImageFont.load_default(6 * line_px)
    for row in detections.scores.argsort():
        class_id, (left, top, right, bottom) = int(detections.class_ids[row]), detections.corners_px[row].tolist()
        colour = f"hsv({class_id * _GOLDEN_ANGLE % 360},90%,75%)"
        # Pillow's built-in font has Latin letters only.
        name = "unknown" if class_id < 0 else names[class_id] if names[class_id].isascii() else f"class {class_id}"
        caption, corner = f"{name} {detections.scores[row]:.2f}", (left + line_px, top)
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=line_px)
        pen.rectangle((left, top, *(edge + line_px for edge in pen.textbbox(corner, caption, font)[2:])), fill=colour)
        pen.text(corner, caption, "white", font)
    return picture
