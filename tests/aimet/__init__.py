"""Files that AIMET wrote. write.py says how."""

from pathlib import Path

FOLDER = Path(__file__).parent
VERSIONS = ("0.6.1", "1.0.0", "2.0.0")
