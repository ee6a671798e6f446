import sys

from ..harness import ROOT

# The scripts import `_common`, which Python finds by itself only when it runs one of them.
sys.path.append(str(ROOT / "examples"))
