import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import mmref
from mmref import MMRefError
from mmref.utils.photos import photo_size, read_photo


@pytest.fixture
def scene():
    pixels = np.full((32, 48, 3), (200, 200, 200), dtype=np.uint8)
    pixels[:16, :16] = (255, 0, 0)
    pixels[16:, 32:] = (0, 0, 255)
    return Image.fromarray(pixels)


def difference(photo, other):
    return np.abs(np.asarray(photo, dtype=int) - np.asarray(other, dtype=int)).mean()


def saved(image, path, **options):
    image.save(path, **options)
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_gives_the_viewers_frame_once(tmp_path, scene, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = saved(scene, tmp_path / f"turned{suffix}", exif=exif)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    photo = read_photo(path)
    assert photo.size == photo_size(path) == ((32, 48) if orientation > 4 else (48, 32))
    assert difference(photo, expected) == 0
    assert difference(read_photo(photo), expected) == 0
    with path.open("rb") as file:
        assert difference(read_photo(read_photo(Image.open(file))), expected) == 0


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("P", {"format": "PNG"}),
        ("RGBA", {"format": "PNG"}),
        ("CMYK", {"format": "JPEG", "quality": 100}),
        ("RGB", {"format": "WEBP", "lossless": True}),
        ("P", {"format": "GIF"}),
    ],
)
def test_any_mode_and_format_under_any_name(tmp_path, scene, mode, options):
    image = scene.quantize() if mode == "P" else scene.convert(mode)
    photo = read_photo(saved(image, tmp_path / "photo.jpg", **options))
    assert photo.mode == "RGB"
    assert difference(photo, scene) < 0.5


@pytest.mark.parametrize(
    ("levels", "suffix"),
    [
        (np.array([[0, 128, 255]], np.uint8), ".png"),
        (np.array([[0, 32896, 65535]], np.uint16), ".png"),
        (np.array([[0, 32896, 65535]], np.uint16), ".tif"),
        (np.array([[0, 32896, 65535]], np.uint16), ".pgm"),
    ],
)
def test_grey_is_scaled_not_clipped(tmp_path, levels, suffix):
    photo = read_photo(saved(Image.fromarray(levels), tmp_path / f"grey{suffix}"))
    assert np.asarray(photo).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_damaged_exif_does_not_hide_the_photo(tmp_path, scene):
    path = saved(scene, tmp_path / "photo.png", exif=b"Exif\0\0not a directory")
    assert difference(read_photo(path), scene) == 0


def test_transparency_shows_a_white_page(tmp_path):
    layer = Image.fromarray(np.array([[[255, 0, 0, 255], [0, 0, 0, 0], [0, 0, 0, 51]]], np.uint8))
    expected = [[[255, 0, 0], [255, 255, 255], [204, 204, 204]]]
    assert np.asarray(read_photo(saved(layer, tmp_path / "layer.png"))).tolist() == expected
    keyed = saved(Image.new("P", (1, 1)), tmp_path / "keyed.gif", transparency=0)
    assert read_photo(keyed).getpixel((0, 0)) == (255, 255, 255)


def test_every_kind_of_source_gives_the_same_pixels(tmp_path, scene):
    path = saved(scene, tmp_path / "стол 桌子.png")
    for source in (path, str(path), path.read_bytes(), scene, np.asarray(scene)):
        assert difference(read_photo(source), scene) == 0
    assert read_photo(scene) is scene


@pytest.mark.parametrize("size", [(1, 1), (4000, 20), (8000, 6000)])
def test_extreme_sizes_keep_their_pixels(tmp_path, size):
    path = saved(Image.new("L", size), tmp_path / "photo.jpg")
    assert read_photo(path).size == photo_size(path) == size


def png_claiming(side):
    """A valid header with almost no pixels behind it, so that only the header can be the cause."""
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    whole = file.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not in a format"),
        (b"image,text\n", "not in a format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not in a format"),
        (png_claiming(13_000), "limit of 150,000,000 pixels"),
        (png_claiming(100_000), "limit of 150,000,000 pixels"),
        (None, "does not exist"),
    ],
)
def test_refusals_name_the_file(tmp_path, content, cause):
    path = tmp_path / "bad.jpg"
    if content is not None:
        path.write_bytes(content)
    for reader in (read_photo, photo_size):
        with pytest.raises(MMRefError, match=f"bad.jpg.*{cause}"):
            reader(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_a_truncated_photo_has_a_size_but_is_refused(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    path = saved(Image.fromarray(noise), tmp_path / f"cut{suffix}")
    path.write_bytes(path.read_bytes()[:2000])
    assert photo_size(path) == (96, 64)
    with pytest.raises(MMRefError, match=r"cut\..*truncated"):
        read_photo(path)


@pytest.mark.parametrize(
    "source",
    [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), None, 7],
)
def test_what_is_not_a_photo_is_not_guessed_at(source):
    with pytest.raises(MMRefError, match="photo"):
        read_photo(source)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".gif", ".tif", ".avif", ".bmp"])
def test_a_photo_outlives_its_file_and_can_be_read_again(tmp_path, scene, suffix):
    path = saved(scene, tmp_path / f"photo{suffix}")
    photo = read_photo(path)
    path.unlink()
    assert type(photo) is Image.Image
    assert difference(read_photo(photo).resize(scene.size), scene) < 5


def test_heic_is_read_upright(tmp_path, scene):
    exif, path = Image.Exif(), tmp_path / "phone.HEIC"
    exif[0x0112] = 6
    stored = pillow_heif.from_bytes("RGB", scene.size, scene.tobytes())
    stored.save(path, quality=-1, chroma=444, exif=exif.tobytes())
    assert photo_size(path) == (32, 48)
    assert difference(read_photo(path.read_bytes()), np.rot90(scene, -1)) < 2
    path.write_bytes(path.read_bytes()[:24])
    with pytest.raises(MMRefError, match=r"phone\.HEIC.*damaged"):
        read_photo(path)


def test_a_raw_files_thumbnail_is_not_taken_for_the_photo(tmp_path, scene):
    by_name = saved(scene, tmp_path / "a.CR2", format="TIFF")
    by_tag = saved(scene, tmp_path / "b.tif", tiffinfo={254: 1}).read_bytes()
    for source in (by_name, by_tag):
        with pytest.raises(MMRefError, match="RAW"):
            read_photo(source)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".png", []), *((".tif", [cv2.IMWRITE_TIFF_COMPRESSION, kind]) for kind in (1, 5))],
)
def test_any_depth_in_a_16_bit_file_gives_the_8_bit_photo(
    tmp_path, bits, channels, suffix, options
):
    random = np.random.default_rng(0)
    expected = random.integers(256, size=(9, 7, min(channels, 3)))
    levels = (expected << bits - 8) + random.integers(2 ** (bits - 8), size=expected.shape)
    stored = np.dstack([levels[..., ::-1], np.full((9, 7, channels // 4), 65535)])
    cv2.imwrite(str(tmp_path / f"deep{suffix}"), stored.astype(np.uint16), options)
    assert difference(read_photo(tmp_path / f"deep{suffix}"), expected) == 0


def test_a_dark_photo_that_was_scaled_to_16_bits_stays_dark():
    assert difference(read_photo(Image.fromarray(np.full((2, 2), 9 * 257, np.uint16))), 9) == 0


def test_the_sample_photos_come_with_the_package():
    assert photo_size(mmref.sample("coffee")) == (600, 400)
    assert photo_size(mmref.sample("astronaut")) == (512, 512)
    with pytest.raises(MMRefError, match="coffee, astronaut"):
        mmref.sample("tea")
