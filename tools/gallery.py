"""Runs the scripts in examples/, and saves their plots in docs/gallery/."""

import argparse
import subprocess
import sys
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
NAMES = sorted(path.stem for path in ROOT.glob("examples/[!_]*.py"))
# The other scripts need no file, and run with their defaults.
FILES = {"muon_jets": [ROOT.parent / "shared/data/files/nanoAOD_2015_CMS_Open_Data_ttbar.root"]}


def shrink(picture: Path) -> None:
    """A palette of few colours makes the file about a third of the size."""
    colours = Image.open(picture).convert("RGB")
    colours.quantize(64, Image.Quantize.MAXCOVERAGE).save(picture, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="such as dimuon; by default, all")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no example {unknown[0]}. Choose from {', '.join(NAMES)}")

    for name in names:
        script, picture = ROOT / f"examples/{name}.py", ROOT / f"docs/gallery/{name}.png"
        command = [sys.executable, script, *FILES.get(name, []), "--plot", picture]
        subprocess.run(command, check=True)
        shrink(picture)


if __name__ == "__main__":
    main()
