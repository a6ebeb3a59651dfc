import struct
from io import BytesIO

import pytest
from PIL import Image, PngImagePlugin, TiffImagePlugin

from datasets_build.storage.geotags import has_location

IMAGE = Image.linear_gradient("L").resize((12, 8)).convert("RGB")
XMP = '<x:xmpmeta><rdf:Description exif:GPSLatitude="52,31.2N"/></x:xmpmeta>'
IPTC_CITY = b"\x1c\x02\x5a\x00\x05Turku"


def make_exif(gps):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Camera maker", 0x8825: gps})
    return exif.tobytes()


GPS_EXIF = make_exif({1: "N", 2: (52.0, 31.0, 12.0), 3: "E", 4: (13.0, 24.0, 0.0)})


def encode_image(image_format, **options):
    IMAGE.save(buffer := BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_png_with_text(key, text):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(key, text, zip=True)
    return encode_image("PNG", pnginfo=chunks)


def encode_png_with_profile(name, profile):
    return encode_png_with_text(f"Raw profile type {name}", f"\n{name}\n{len(profile)}\n{profile.hex()}\n")


def insert_segment(jpeg, marker, content):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + jpeg[2:]


def encode_tiff_with_gps_on_page_2():
    with TiffImagePlugin.AppendingTiffWriter(buffer := BytesIO(), new=True) as writer:
        for options in {}, {"exif": GPS_EXIF}:
            IMAGE.save(writer, "TIFF", **options)
            writer.newFrame()
        return buffer.getvalue()


JPEG = encode_image("JPEG")
PHOTOSHOP = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(IPTC_CITY)) + IPTC_CITY
LOCATED_FILES = {
    **{f"EXIF in {name}": encode_image(name, exif=GPS_EXIF) for name in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF")},
    **{f"XMP in {name}": encode_image(name, xmp=XMP.encode()) for name in ("JPEG", "WEBP", "AVIF")},
    "XMP in TIFF": encode_image("TIFF", tiffinfo={700: XMP.encode()}),
    "compressed XMP in PNG": encode_png_with_text("XML:com.adobe.xmp", XMP),
    "EXIF profile in PNG": encode_png_with_profile("APP1", GPS_EXIF),
    "XMP profile in PNG": encode_png_with_profile("xmp", XMP.encode()),
    "IPTC profile in PNG": encode_png_with_profile("iptc", IPTC_CITY),
    "IPTC in JPEG": insert_segment(JPEG, 0xED, PHOTOSHOP),
    "UTF-16 comment in GIF": encode_image("GIF", comment="Latitude 52.52".encode("utf-16")),
    "GeoTIFF": encode_image("TIFF", tiffinfo={33922: (0.0, 0.0, 0.0, 13.4, 52.5, 0.0)}),
    "second TIFF page": encode_tiff_with_gps_on_page_2(),
    "appended JPEG": JPEG + encode_image("JPEG", exif=GPS_EXIF),
    "motion photo": JPEG + b"\0\0\0\x1e\xa9xyz\0\x12\x15\xc7+52.5200+013.4000/",
}


@pytest.mark.parametrize("name", LOCATED_FILES)
def test_a_location_is_detected_in_each_container(tmp_path, name):
    (tmp_path / "image").write_bytes(LOCATED_FILES[name])
    assert has_location(tmp_path / "image")


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "GIF", "BMP", "JPEG2000"])
def test_other_metadata_and_a_gps_block_without_a_position_are_no_location(tmp_path, image_format):
    (tmp_path / "image").write_bytes(encode_image(image_format, exif=make_exif({0: b"\2\3\0\0"})))
    assert not has_location(tmp_path / "image")
