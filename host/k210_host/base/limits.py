"""The largest inputs that are read. Anything larger is refused before it is loaded."""

MIB = 1 << 20

MAX_LINE_BYTES = 256 * 1024
MAX_IMAGE_PIXELS = 120_000_000
MAX_INPUT_SIDE_PX = 4096
MAX_CLASSES = 1024
MAX_LABEL_CHARS = 200
# The firmware needs the text, a copy of it and the labels at once; on a 512 KiB heap, 44 KB can be too much.
MAX_BOARD_SETTINGS_BYTES = 40 * 1024
MAX_KMODEL_BYTES = 9 * MIB
MAX_FIRMWARE_BYTES = 16 * MIB
MAX_SETTINGS_BYTES = 4 * MIB
MAX_ANNOTATION_BYTES = 1024 * MIB
MAX_ONNX_BYTES = 1024 * MIB
