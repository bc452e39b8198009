"""The styles and scripts. Their path changes with their content, so a browser may cache them."""

import hashlib
from pathlib import Path

FOLDER = Path(__file__).with_name("static")
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(FOLDER.iterdir())))).hexdigest()
PATH = f"/static/{_DIGEST[:10]}"
