"""The gallery keeps up with examples/. `tools/gallery.py` draws its pictures."""

import re

from ..harness import ROOT

NAMES = sorted(path.stem for path in ROOT.glob("examples/[!_]*.py"))


def test_the_gallery_gives_the_command_and_the_picture_of_every_example():
    page = (ROOT / "docs/gallery.md").read_text()
    shown = re.findall(r"(?ms)^python examples/(\w+)\.py.*?\(gallery/(\w+)\.png\)", page)
    assert sorted(shown) == [(name, name) for name in NAMES] != []


def test_every_example_has_one_small_picture():
    sizes = {path.stem: path.stat().st_size for path in ROOT.glob("docs/gallery/*.png")}
    assert sorted(sizes) == NAMES
    assert all(0 < size < 45_000 for size in sizes.values()), sizes
