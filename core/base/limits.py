"""The most that faultlens takes in. Each is above what real data sets need, and is checked before the work starts."""

UPLOAD_MEGABYTES = 4096  # also in dashboard/.streamlit/config.toml
PIXELS = 120_000_000  # of one image file, and of what resizing makes of it before the crop
INPUT_SIDE = 4096  # of --resize, of --crop, and of what they leave
INPUT_PIXELS = INPUT_SIDE**2  # of an image as a model sees it
ZIP_FILES = 500_000
UNPACKED_BYTES = 50 << 30
TEXT_BYTES = 256 << 20  # of a label file or class list
ONNX_BYTES = 2000 << 20  # with its external data; a protocol buffer holds no more
CLASSES = 100_000
BATCH_SIZE = 1_000_000
L2_BUDGET = 10_000  # longer than the diagonal of the largest input, and far from overflowing when it is squared
OPTION_SIZE = 1e12
