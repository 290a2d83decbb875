"""Data sets of the image files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from graphc.io import Dataset
from graphc.vision.image import get_image_backend, upright_pixels

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def pil_loader(path: str) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def default_loader(path: str) -> Any:
    return upright_pixels(path) if get_image_backend() == "cv2" else pil_loader(path)


class _Folder(Dataset[Any]):
    def __init__(
        self,
        root: str | os.PathLike[str],
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = root, loader or default_loader, transform
        self.extensions = IMG_EXTENSIONS if extensions is None else extensions
        # A test of the user's replaces the usual endings, but not those that they list.
        endings = ("",) if is_valid_file and extensions is None else tuple(map(str.lower, self.extensions))

        def files_under(folder: str) -> list[str]:
            walk = sorted(os.walk(folder, followlinks=True))
            paths = (os.path.join(parent, name) for parent, _, names in walk for name in sorted(names))
            return [path for path in paths if path.lower().endswith(endings) and (is_valid_file or bool)(path)]

        self.samples = self._find_samples(os.path.expanduser(root), files_under)
        if not self.samples:
            raise RuntimeError(f"{type(self).__name__} found no valid file under {root} that ends in one of {endings}")

    def _find_samples(self, root: str, files_under: Callable[[str], list[str]]) -> list[Any]:
        return files_under(root)

    def _load(self, path: str) -> Any:
        return self.loader(path) if self.transform is None else self.transform(self.loader(path))

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """`[image]` for each file under `root`, in the order of their paths."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._load(self.samples[index])]


class DatasetFolder(_Folder):
    """`(image, class)` for each file under a subfolder of `root`. Their sorted names are the `classes`."""

    def _find_classes(self, root: str) -> tuple[list[str], dict[str, int]]:
        classes = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
        return classes, {name: number for number, name in enumerate(classes)}

    def _find_samples(self, root: str, files_under: Callable[[str], list[str]]) -> list[Any]:
        self.classes, self.class_to_idx = self._find_classes(root)
        numbered = sorted(self.class_to_idx.items())
        samples = [(path, number) for name, number in numbered for path in files_under(os.path.join(root, name))]
        self.targets = [number for _, number in samples]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, number = self.samples[index]
        return self._load(path), number
