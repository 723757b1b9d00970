"""wids reads plain tars by index, from a list of them."""

import json
from collections.abc import Callable
from typing import ClassVar

from shardtool._dataset.manifest import Manifest
from shardtool._targets.base import Target, shards_by_split


class Wids(Target):
    label, index = "wids", "*wids*.json"
    codecs: ClassVar = {"webdataset": ("none",)}

    def side_files(self, manifest: Manifest, tell: Callable[[str], None]) -> dict[str, str]:
        """Hidden, or Hugging Face might load the lists in place of the tars."""
        files = {}
        for split, shards in shards_by_split(manifest).items():
            entries = [{"url": s.path, "nsamples": s.rows, "filesize": s.bytes} for s in shards]
            name = f".wids-{split}.json" if split else ".wids.json"
            files[name] = json.dumps({"wids_version": 1, "shardlist": entries}, indent=1)
        return files
