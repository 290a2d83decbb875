from graphc.passes.cpu.tuning import Caches
from graphc.runtime.cpu.machine import read_caches


def describe(folder, *caches):
    for number, fields in enumerate(caches):
        (folder / f"index{number}").mkdir()
        for name, text in zip(("level", "type", "size"), fields, strict=False):
            (folder / f"index{number}" / name).write_text(f"{text}\n")
    return folder


def test_the_sizes_of_the_data_caches_are_read(tmp_path):
    caches = [(1, "Data", "48K"), (1, "Instruction", "32K"), (2, "Unified", "2048K"), (3, "Unified", "107520K")]
    assert read_caches(describe(tmp_path, *caches)) == Caches(48 << 10, 2 << 20)


def test_a_size_that_is_not_told_keeps_its_default(tmp_path):
    assert read_caches(tmp_path / "nothing") == Caches()
    assert read_caches(describe(tmp_path, (1, "Data"), (2, "Unified", "0K"))) == Caches()
