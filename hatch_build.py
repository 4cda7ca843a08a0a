"""Ships the notebooks' `.py` files, their pairing, the profiles, and the published records and grids in the wheel."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ShipNotebooks(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # It reads the checkout, so that edits count at once.
            return
        root = Path(self.root)
        patterns = ["notebooks/*.py", "notebooks/jupytext.toml", "params/*.yaml"]
        patterns += ["outputs/published/*/records/*.json", "outputs/published/*/grids/*/*.npz"]
        for path in (each for pattern in patterns for each in root.glob(pattern)):
            build_data["force_include"][str(path)] = f"advbias/shipped/{path.relative_to(root).as_posix()}"
