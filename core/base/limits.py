"""The most that faultlens takes in. Each is above what real data sets need, and is checked before the work starts."""

UPLOAD_MEGABYTES = 4096  # also in dashboard/.streamlit/config.toml
PIXELS = 120_000_000  # of one image file
INPUT_SIDE = 4096  # of an image as a model sees it
ZIP_FILES = 500_000
UNPACKED_BYTES = 50 << 30
TEXT_BYTES = 256 << 20  # of a label file or class list
CLASSES = 100_000
