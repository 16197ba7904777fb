"""Where the public data sets are. They are not part of this repository."""

import os
from pathlib import Path

REFERENCE_FOLDER = Path(os.environ.get("SIMBA_TEST_DATA", Path(__file__).parents[2] / "shared"))
_NW_UCLA_ZIP = REFERENCE_FOLDER / "data/all_sqe.zip"
NW_UCLA_DATA = f"data.path={_NW_UCLA_ZIP if _NW_UCLA_ZIP.exists() else 'builtin:nw_ucla'}"
