import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from datasets_build.schema.decoding import read_image_size
from datasets_build.schema.images import ImageDecodeError, ImageRef, get_image_error, load_image
from tests.loopback import make_jpeg

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "options", "expected"),
    [
        ("1", 1, "a.png", {}, WHITE),
        ("L", 100, "a.png", {}, (100, 100, 100)),
        ("I;16", 100 * 257, "a.png", {}, (100, 100, 100)),
        ("LA", (0, 0), "a.png", {}, WHITE),
        ("RGBA", (255, 0, 0, 51), "a.png", {}, (255, 204, 204)),
        ("P", RED, "a.png", {}, RED),
        ("P", RED, "a.png", {"transparency": 0}, WHITE),
        ("CMYK", (0, 255, 255, 0), "a.tiff", {}, RED),
        ("RGB", RED, "a.gif", {"save_all": True, "append_images": [Image.new("RGB", (2, 2), BLUE)]}, RED),
    ],
)
def test_every_mode_becomes_rgb_on_white(tmp_path, mode, colour, name, options, expected):
    Image.new(mode, (2, 2), colour).save(tmp_path / name, **options)
    image = load_image(tmp_path / name)
    assert (image.mode, image.getpixel((1, 1))) == ("RGB", expected)


@pytest.mark.parametrize(
    ("orientation", "size", "first"), [(1, (2, 1), RED), (3, (2, 1), BLUE), (6, (1, 2), RED), (8, (1, 2), BLUE)]
)
def test_exif_orientation_is_applied_and_the_file_name_and_metadata_are_removed(tmp_path, orientation, size, first):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010E: "the right answer"})
    Image.frombytes("RGB", (2, 1), bytes(RED + BLUE)).save(tmp_path / "positive.png", exif=exif)
    image = load_image(tmp_path / "positive.png")
    assert (image.size, image.getpixel((0, 0))) == (size, first)
    assert not image.info and not image.getexif() and not getattr(image, "filename", "")


@pytest.mark.parametrize("side", [8_001, 11_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_oversized_image_is_rejected_before_it_is_decoded(tmp_path, monkeypatch, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda image: pytest.fail("decoded"))
    assert "64,000,000" in get_image_error(path)


@pytest.mark.parametrize("content", [b"", b"<html>gone</html>", make_jpeg(0, (64, 64))[:-500]], ids=len)
def test_an_empty_non_image_or_truncated_file_is_named(tmp_path, content):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(ImageDecodeError, match=r"bad\.jpg"):
        load_image(tmp_path / "bad.jpg")


def test_a_synthetic_image_is_identified_by_its_pixels_and_size(tmp_path):
    digests = [ImageRef.from_pixels(Image.new("RGB", size, RED), tmp_path).digest for size in [(2, 3), (2, 3), (3, 2)]]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("dtype", "values", "name"),
    [
        ("float32", [0, 0.2, 1], "a.tiff"),
        ("float32", [0, 0.2, 1], "a.pfm"),
        ("float32", [0, 51, 255], "a.pfm"),
        ("float32", [0, 51, 255], "a.tiff"),
        ("int32", [0, 51, 255], "a.tiff"),
        ("uint16", [0, 51 * 257, 65535], "a.tiff"),
        ("int32", [0, 51 * 257, 65535], "a.pgm"),
    ],
)
def test_high_bit_depth_grey_is_scaled_to_8_bits(tmp_path, dtype, values, name):
    Image.fromarray(np.array([values], dtype)).save(tmp_path / name)
    assert np.asarray(load_image(tmp_path / name))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    ("dtype", "values", "name"),
    [
        *(("float32", values, "a.tiff") for values in ([-1, 1], [0, 1.02], [0, 4095], [0, np.nan], [0, 0.001])),
        ("float32", [0, 4095], "a.pfm"),
        ("int32", [0, 3], "a.tiff"),
        ("uint16", [0, 255], "a.png"),
        ("uint16", [0, 4095], "a.tiff"),
    ],
)
def test_high_bit_depth_values_in_an_unknown_range_are_rejected(tmp_path, dtype, values, name):
    Image.fromarray(np.array([values], dtype)).save(tmp_path / name)
    assert "8 bits" in get_image_error(tmp_path / name)


def test_16_bit_grey_follows_its_transparency_and_its_polarity(tmp_path):
    Image.fromarray(np.array([[0, 51 * 257, 65535]], "uint16")).save(tmp_path / "a.png", transparency=0)
    assert np.asarray(load_image(tmp_path / "a.png"))[0, :, 0].tolist() == [255, 51, 255]
    Image.open(tmp_path / "a.png").save(tiff := tmp_path / "a.tiff")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    tiff.write_bytes(tiff.read_bytes().replace(black_is_zero, white_is_zero))
    assert np.asarray(load_image(tiff))[0, :, 0].tolist() == [255, 204, 0]


def test_an_oversized_file_is_rejected_before_it_is_read(tmp_path, monkeypatch):
    (path := tmp_path / "a.jpg").write_bytes(make_jpeg(0))
    image = ImageRef.from_file(path)
    os.truncate(path, 256 * 2**20 + 1)
    monkeypatch.setattr(type(path), "open", lambda *arguments: pytest.fail("opened"))
    for read in image.open, lambda: ImageRef.from_file(path), lambda: read_image_size(path):
        with pytest.raises(ImageDecodeError, match="256 MB"):
            read()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_matches_pillows(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.effect_noise((6, 4), 50).convert("RGB").save(path := tmp_path / f"a{suffix}", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path))
    assert (load_image(path).tobytes(), read_image_size(path)) == (expected.tobytes(), expected.size)


def make_rotated_exif(tiff_type, data):
    """Return EXIF with orientation 6, and a horizontal resolution `data` stored as `tiff_type`."""
    fields = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack(
        "<HHII", 282, tiff_type, 1 if tiff_type == 10 else len(data), 38
    )
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + fields + bytes(4) + data


@pytest.mark.parametrize(
    ("exif", "size"),
    [
        (make_rotated_exif(10, struct.pack("<ii", -3, 0)), (4, 6)),
        (make_rotated_exif(2, b"seventy\0"), (4, 6)),
        (b"Exif\0\0nonsense here", (6, 4)),
    ],
)
def test_a_malformed_exif_field_does_not_prevent_decoding(tmp_path, exif, size):
    Image.new("RGB", (6, 4)).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    assert load_image(tmp_path / "a.jpg").size == size


def test_a_large_colour_profile_opens_up_to_the_stated_limit(tmp_path):
    for size in (2, 17):
        Image.new("RGB", (2, 2)).save(tmp_path / f"{size}.png", icc_profile=bytes(size * 2**20))
    assert get_image_error(tmp_path / "2.png") is None
    assert "16 MB" in get_image_error(tmp_path / "17.png")


def test_an_image_replaced_after_it_was_hashed_is_never_decoded_under_the_old_hash(tmp_path):
    (tmp_path / "a.jpg").write_bytes(make_jpeg(0))
    for image in ImageRef.from_file(tmp_path / "a.jpg"), ImageRef.from_pixels(Image.new("RGB", (2, 2)), tmp_path):
        image.open()
        image.path.write_bytes(make_jpeg(1))
        with pytest.raises(ImageDecodeError, match=image.path.name):
            image.crop((0, 0, 1, 1)).open()


def test_a_crop_follows_the_exif_rotation_and_is_black_outside_the_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.frombytes("RGB", (2, 1), bytes(RED + BLUE)).save(tmp_path / "a.png", exif=exif)
    image = ImageRef.from_file(tmp_path / "a.png")
    assert image.crop((0, 1, 1, 3)).open().tobytes() == bytes((*BLUE, 0, 0, 0))
    assert image.crop((0, 1, 1, 3)).uncropped.digest == image.digest != image.crop((0, 1, 1, 3)).digest
    for box in (1, 0, 1, 2), (0, 0, 9000, 9000):
        with pytest.raises(ImageDecodeError, match=str(box)):
            image.crop(box)
