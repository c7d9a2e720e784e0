"""The config folder that ships with skyeval."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent

# A wheel holds the folder inside the package; a checkout holds it beside the package.
CONFIG_FOLDER = _PACKAGE / "config" if (_PACKAGE / "config").is_dir() else _PACKAGE.parent / "config"
