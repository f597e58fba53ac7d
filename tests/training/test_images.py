"""Reading images, folders of them, and transforms."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import hybridize as hz
from hybridize import data
from hybridize.data import transforms

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 18, 3), np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)
IMAGE = Image.fromarray(PIXELS)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def test_every_kind_of_image_becomes_upright_rgb():
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was turned, so the picture is to be turned clockwise
    palette = Image.fromarray(PIXELS[..., 0]).convert("P")
    palette.putpalette([value for n in range(256) for value in (n, 0, 255 - n)])
    coloured = np.dstack([PIXELS[..., 0], 0 * PIXELS[..., 0], 255 - PIXELS[..., 0]])
    for file, expected in [
        (encoded(IMAGE.convert("RGBA")), PIXELS),
        (encoded(Image.fromarray(GREY[..., 0])), GREY),
        (encoded(Image.fromarray(GREY[..., 0].astype(np.uint16) * 257)), GREY),
        (encoded(palette, transparency=bytes(range(256))), coloured),
        (encoded(IMAGE, exif=exif), np.rot90(PIXELS, -1)),
    ]:
        np.testing.assert_array_equal(data.read_image(file), expected)


@pytest.mark.parametrize("content", [b"", b"text", encoded(IMAGE)[:200]])
def test_a_damaged_image_is_named(tmp_path, content):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(hz.FormatError, match="bad.png"):
        data.read_image(tmp_path / "bad.png")


def test_preprocess_matches_pytorch_and_the_transforms():
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    ours = data.preprocess_image(encoded(IMAGE), 8, 6, mean, std)
    x = torch.tensor(PIXELS).permute(2, 0, 1)[None] / 255
    x = torch.nn.functional.interpolate(x, (8, 12), mode="bilinear", antialias=True)[0]
    expected = (x[:, 1:7, 3:9].numpy().T - mean).T / np.reshape(std, (3, 1, 1))
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, expected, atol=1 / 255 / 0.2)  # Pillow rounds to bytes
    steps = [transforms.Resize(8), transforms.CenterCrop(6), transforms.ToTensor()]
    composed = transforms.Compose([*steps, transforms.Normalize(mean, std)])
    np.testing.assert_array_equal(composed(IMAGE), ours)
    resized = transforms.Resize(8)(transforms.ToTensor()(IMAGE))
    np.testing.assert_allclose(resized, x.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (transforms.RandomHorizontalFlip(1), PIXELS[:, ::-1]),
        (transforms.RandomHorizontalFlip(0), PIXELS),
        (transforms.RandomVerticalFlip(1), PIXELS[::-1]),
        (transforms.RandomRotation((90, 90), expand=True), np.rot90(PIXELS)),
        (
            transforms.Pad((1, 2), 255),
            np.pad(PIXELS, ((2, 2), (1, 1), (0, 0)), constant_values=255),
        ),
        (transforms.CenterCrop((15, 4)), np.pad(PIXELS[:, 7:11], ((1, 2), (0, 0), (0, 0)))),
        (transforms.RandomResizedCrop((12, 18), (1, 1), (1.5, 1.5)), PIXELS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_geometry_on_images_and_tensors(transform, expected):
    np.testing.assert_array_equal(transform(IMAGE), expected)
    tensor = transform(transforms.ToTensor()(IMAGE) * 255) / 255
    np.testing.assert_array_equal(transforms.ToPILImage()(tensor), expected)


def test_random_crop_reaches_every_window():
    hz.manual_seed(0)
    crop = transforms.RandomCrop((13, 18), padding=1)
    padded = np.pad(PIXELS, ((1, 1), (1, 1), (0, 0)))
    windows = {padded[y : y + 13, x : x + 18].tobytes() for y in range(2) for x in range(3)}
    assert {crop(IMAGE).tobytes() for _ in range(80)} == windows
    assert transforms.RandomCrop(14, pad_if_needed=True)(IMAGE).size == (14, 14)


def test_colour_transforms():
    darker = transforms.ColorJitter(brightness=(0.5, 0.5))(IMAGE)
    np.testing.assert_allclose(darker, PIXELS / 2, atol=1)
    luminance = PIXELS @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(transforms.Grayscale()(IMAGE), luminance, atol=1)
    red = Image.new("RGB", (1, 1), "red")
    assert transforms.ColorJitter(hue=(1 / 3, 1 / 3))(red).getpixel((0, 0)) == (0, 255, 0)


def test_image_folder(tmp_path):
    for name in ["dog/b.PNG", "dog/more/a.jpg", "cat/c.bmp", ".cache/d.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        IMAGE.convert("L").save(tmp_path / name)
    for name in ["dog/notes.txt", "cat/._c.png", "README"]:
        (tmp_path / name).write_text("not an image")
    folder = data.ImageFolder(tmp_path, transforms.ToTensor())
    assert folder.class_to_idx == {"cat": 0, "dog": 1}
    [(images, labels)] = data.DataLoader(folder, 8, num_workers=2)
    assert images.shape == (3, 3, 12, 18) and labels.tolist() == [0, 1, 1]
    (tmp_path / "fox").mkdir()
    for root, message in [(".", "fox holds no image"), ("cat", "no folders"), ("no", "no folder")]:
        with pytest.raises(FileNotFoundError, match=message):
            data.ImageFolder(tmp_path / root)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: transforms.Normalize(0, 1)(IMAGE), "ToTensor before"),
        (lambda: transforms.Normalize([0, 0], 1)(hz.ones((3, 2, 2))), "2 values.*3 channels"),
        (lambda: transforms.Normalize(0, 0), "zero"),
        (lambda: transforms.RandomCrop(13)(IMAGE), "does not fit"),
        (lambda: transforms.CenterCrop(1)(hz.tensor([[2**24 + 1]])), "round"),
        (lambda: data.read_image(encoded(IMAGE.convert("F"), format="TIFF")), "range"),
        (lambda: data.read_image(encoded(IMAGE.convert("I"), format="TIFF")), "range"),
        (lambda: transforms.Resize(0), "positive"),
        (lambda: data.preprocess_image(Image.new("L", (50000, 1)), 256), "too large"),
    ],
)
def test_bad_input(run, message):
    with pytest.raises(hz.HybridizeError, match=message):
        run()
