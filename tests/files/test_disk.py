"""A save harms no other file, and keeps what the old one had."""

import os
import pickle
import signal

import numpy as np
import pytest
from runs import forked

import graphc
from graphc import static
from graphc.files import disk


def export(prefix):
    graphc.jit.save(graphc.nn.Linear(1, 1), prefix, [static.InputSpec([1, 1])])


def test_links_and_permissions_stay(tmp_path):
    graphc.save(1, tmp_path / "real")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    graphc.save(2, tmp_path / "link")
    assert (graphc.load(tmp_path / "real"), (tmp_path / "real").stat().st_mode & 0o777) == (2, 0o640)


def test_the_group_stays(tmp_path):
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("the user has one group")
    graphc.save(1, tmp_path / "f")
    os.chown(tmp_path / "f", -1, min(groups))
    graphc.save(2, tmp_path / "f")
    assert (tmp_path / "f").stat().st_gid == min(groups)


@pytest.mark.parametrize("protected", ["m.pdmodel", "m.pdiparams"])
def test_a_read_only_file_keeps_its_whole_pair(protected, tmp_path):
    export(tmp_path / "m")
    (tmp_path / protected).chmod(0o444)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for save in (lambda: export(tmp_path / "m"), lambda: graphc.save(1, tmp_path / protected)):
        with pytest.raises(PermissionError, match=f"read-only.*{protected}"):
            save()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_other_files_stay_and_the_longest_name_works(tmp_path):
    names = ["f.partial", "f", "x" * 255]
    for name in names:
        graphc.save(name, tmp_path / name)
    assert {path.name: graphc.load(path) for path in tmp_path.iterdir()} == {name: name for name in names}


def test_half_of_paddles_export_is_not_replaced(tmp_path):
    (tmp_path / "m.json").write_text("{}")
    export(tmp_path / "m")
    export(tmp_path / "m")  # A file of settings beside a model of graphc's is in no one's way.
    (tmp_path / "m.pdiparams").write_bytes(bytes(74))
    with pytest.raises(FileExistsError, match=r"Paddle's export .*m\.json"):
        export(tmp_path / "m")
    assert (tmp_path / "m.pdiparams").read_bytes() == bytes(74)


@forked
def test_a_signal_handler_may_save_to_the_path_that_is_being_written(tmp_path):
    path, seen = str(tmp_path / "f"), []

    def handler(*_):
        graphc.save("urgent", path)
        seen.append(graphc.load(path))

    def pieces():
        yield pickle.dumps(np.ones(1))
        signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, handler)
    disk.write(path, pieces())
    assert (seen, graphc.load(path).tolist(), os.listdir(tmp_path)) == (["urgent"], [1], ["f"])
