"""Depth and orientation: what a file shows, against the array that it was made from."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import save_folder, small_problem
from PIL import Image, PngImagePlugin

import faultlens
from faultlens.core.base.caveats import Code
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data.load import load_data
from faultlens.core.store.workspace import Workspace

TRUE = np.random.default_rng(0).integers(256, size=(2, 6, 10), dtype=np.uint8)
TRUE[0, 0, 0], TRUE[1] = 255, TRUE[1] // 200  # the second is so dark that, alone, it would pass for another range
XMP = '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def read(folder, **wanted):
    data = load_data(str(folder), Workspace(), DataRequirements(**wanted))
    return data.test.source.read(data.test.rows).numpy()[:, 0], " ".join(note.text for note in data.notes)


def saved(folder, values, suffix):
    for number, image in enumerate(values):
        Image.fromarray(image).save(folder / f"{number}.{suffix}")
    return folder


@pytest.mark.parametrize(
    ("white", "dtype", "suffix", "is_ambiguous"),
    [
        (1, np.float32, "tif", False),
        (255, np.float32, "tif", True),
        (255, np.int32, "tif", True),
        (65535, np.int32, "tif", False),
        (4095, np.uint16, "png", True),
        (1023, np.uint16, "tif", True),
        (65535, np.uint16, "png", False),
    ],
)
def test_deep_images_are_scaled_together_and_a_guess_is_named(white, dtype, suffix, is_ambiguous, tmp_path):
    values = TRUE / 255 * white
    saved(tmp_path, (values if white == 1 else values.round()).astype(dtype), suffix)
    pixels, notes = read(tmp_path)
    assert np.array_equal(pixels, TRUE) and ("--pixel-max" in notes) == is_ambiguous
    assert read(tmp_path, pixel_max=white)[1] == ""


def test_the_user_may_say_what_white_is(tmp_path):
    saved(tmp_path, TRUE.astype(np.uint16) * 4, "png")
    assert np.array_equal(read(tmp_path, pixel_max=2040)[0], (TRUE / 2).round())
    with pytest.raises(faultlens.UserError, match="values up to 1020"):
        read(tmp_path, pixel_max=255)


@pytest.mark.parametrize("values", [TRUE / 100 - 1, TRUE / 200, TRUE * 9.0, TRUE.astype(np.int32) << 20], ids=range(4))
def test_a_range_that_cannot_be_known_is_refused(values, tmp_path):
    saved(tmp_path, values.astype(np.float32 if values.dtype.kind == "f" else np.int32), "tif")
    with pytest.raises(faultlens.UserError, match="not known"):
        read(tmp_path)


def read_colours(folder, **wanted):
    data = load_data(str(folder), Workspace(), DataRequirements(**wanted))
    return data.test.source.read(data.test.rows)[0].permute(1, 2, 0).numpy(), [note.code for note in data.notes]


def write_colours(folder, values, form):
    turned = {"extratags": [(274, "H", 1, 6)], "photometric": "rgb"}
    if form == "png":
        (folder / "a.png").write_bytes(imagecodecs.png_encode(values))
    elif form == "png with alpha":
        (folder / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([values, np.full((6, 10), 65535, "u2")])))
    elif form == "planes":
        tifffile.imwrite(folder / "a.tif", values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    else:
        tifffile.imwrite(folder / "a.tif", np.rot90(values), compression=form, **turned)


@pytest.mark.parametrize("form", ["png", "png with alpha", "planes", "lzw", None])
@pytest.mark.parametrize("white", [4095, 65535])
def test_colour_files_of_16_bits_are_scaled_as_grey_ones_are(white, form, tmp_path):
    true = np.dstack([TRUE[0], 255 - TRUE[0], TRUE[0] // 2])
    write_colours(tmp_path, (true / 255 * white).round().astype(np.uint16), form)
    pixels, codes = read_colours(tmp_path)
    assert np.array_equal(pixels, true) and codes == ([Code.GUESSED_WHITE] if white == 4095 else [])
    pixels, codes = read_colours(tmp_path, pixel_max=white)
    assert np.array_equal(pixels, true) and codes == []


@pytest.mark.parametrize("name", ["L.png", "RGB.bmp", "RGBA.png", "P.gif", "L.tif"])
def test_pixel_max_holds_for_files_of_8_bits(name, tmp_path):
    Image.fromarray(TRUE[0] // 16).convert(name.partition(".")[0]).save(tmp_path / name)
    assert np.array_equal(read(tmp_path, pixel_max=15)[0][0], TRUE[0] // 16 * 17)
    with pytest.raises(faultlens.UserError, match="values up to 15, past the white of --pixel-max 7"):
        read(tmp_path, pixel_max=7)


def test_files_of_8_bits_among_deeper_ones_keep_their_own_white(tmp_path):
    saved(tmp_path, [TRUE[0], (TRUE[0] / 255 * 4095).round().astype(np.uint16)], "png")
    pixels, notes = read(tmp_path, pixel_max=4095)
    assert np.array_equal(pixels, [TRUE[0], TRUE[0]]) and "such as 0.png, so their white is 255" in notes


def test_a_suite_is_not_scaled_a_second_time(tmp_path, cli):
    network, x, y = small_problem()
    folder = save_folder(tmp_path / "data", (x * 15).round() / 255, y)
    run = faultlens.generate(network, folder, pixel_max=15, method="fgsm", eps=0.3)
    assert cli("export", run.id, "--to", tmp_path / "suite").status == 0
    replayed = faultlens.evaluate(network, suite=tmp_path / "suite", pixel_max=15).summary["replayed"]
    assert replayed["count"] == 0 < replayed["total"]


@pytest.mark.parametrize("name", ["exif.tif", "exif.webp", "xmp.jpg", "xmp.png", "xmp.webp", "xmp.tif"])
def test_orientation_is_taken_from_exif_or_xmp(name, tmp_path):
    true = np.kron(TRUE[0], np.ones((8, 8), np.uint8))
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[274] = 6
    text.add_itxt("XML:com.adobe.xmp", XMP)
    about = {"exif": exif} if "exif" in name else {"xmp": XMP.encode(), "pnginfo": text}
    about |= {"tiffinfo": {700: XMP.encode()}} if name == "xmp.tif" else {}
    about |= {"quality": 100} if name.endswith(".jpg") else {"lossless": True}
    Image.fromarray(true).transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, **about)
    assert np.abs(read(tmp_path)[0][0].astype(int) - true).max() <= 1


def test_further_pages_are_named(tmp_path):
    Image.fromarray(TRUE[0]).save(tmp_path / "stack.tif", save_all=True, append_images=[Image.fromarray(TRUE[1])])
    pixels, notes = read(tmp_path)
    assert np.array_equal(pixels, TRUE[:1]) and "several frames" in notes


def test_an_image_with_nan_is_skipped_and_one_that_fits_fewer_bits_than_the_rest_is_named(tmp_path):
    saved(
        tmp_path,
        [TRUE[0].astype(np.uint16) * 257, TRUE[0].astype(np.uint16) * 16, np.full((6, 10), np.nan, "f4")],
        "tif",
    )
    pixels, notes = read(tmp_path)
    assert len(pixels) == 2 and "such as 1.tif, would fit in 12 bits" in notes


def test_a_deep_tiff_in_which_zero_is_white_is_turned_round(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", (255 - TRUE[0]).astype(np.uint16) * 257, photometric="miniswhite")
    assert np.array_equal(read(tmp_path)[0], TRUE[:1])
