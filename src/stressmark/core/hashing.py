"""SHA-256 digests for keys and provenance."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """Hash values that JSON can hold. The order of a mapping's keys does not count."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
