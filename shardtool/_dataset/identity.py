"""What makes a job the same job."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any


def job_identity(recipe: dict[str, Any], fingerprints: Iterable[Any]) -> str:
    """A hash of the recipe and the inputs' fingerprints. Folders can move without changing it."""
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode())
    for fingerprint in fingerprints:
        digest.update(json.dumps(fingerprint).encode())
    return digest.hexdigest()
