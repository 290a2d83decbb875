import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """A folder for each format, with the models that export.py has made."""
    folder = tmp_path_factory.mktemp("exports")
    for name in ("json", "pdmodel"):
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
            archive.extractall(folder / name, filter="data")
    return folder


@pytest.fixture(params=["json", "pdmodel"])
def folder(request, exports):
    return exports / request.param
