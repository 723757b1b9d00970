"""What the name of a folder of media says: that it holds the samples, their partners, or a part."""

import re
from collections import defaultdict
from collections.abc import Sequence

_SAMPLES = "images?|imgs?|jpegimages|jpe?gs?|pngs?|rgb|inputs?|audios?|wavs?|clips|videos?"
_PLAIN = rf"{_SAMPLES}|data|dataset|files|raw|all"
# Each is a column's name, with the words for its folders.
_PARTNERS = {
    "mask": "masks?",
    "label": "labels?",
    "annotation": "annotations?|anns?",
    "segmentation": "segmentations?|segmentationclass|segs?",
    "instance": "segmentationobject",
    "trimap": "trimaps?",
    "ground_truth": "gts?|ground[-_ ]?truths?",
    "depth": "depths?",
    "target": "targets?",
    "caption": "captions?",
    "transcript": "transcripts?|transcriptions?",
    "text": "texts?|txt",
}
SPLIT_WORDS = (
    "train", "training", "trainval", "val", "valid", "validation", "dev", "eval", "evaluation",
    "test", "testing", "holdout",
)  # fmt: skip
_SPLIT = rf"(?:{'|'.join(SPLIT_WORDS)})\d*"
_NUMBERED_PART = re.compile(
    rf"(?:.*[-_ ])?(?:part|batch|shard|chunk|fold|subset|{_SAMPLES})[-_ ]?\d+", re.IGNORECASE
)
SAMPLES = ""  # The role of the folders whose files make the rows.


def _with_a_split(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:({_SPLIT})[-_ ])?(?:{words})(?:[-_ ]({_SPLIT}))?", re.IGNORECASE)


_ROLES = {
    SAMPLES: _with_a_split(f"{_SAMPLES}|photos|pictures|frames"),
    **{role: _with_a_split(words) for role, words in _PARTNERS.items()},
}
_ONLY_SAMPLES, _WRAPPER = _with_a_split(_SAMPLES), _with_a_split(_PLAIN)
_UNLABELLED = re.compile(rf"unknown|photos|pictures|(.*[^a-z])?{_SPLIT}([^a-z].*)?", re.IGNORECASE)
# These are splits too, where they lie beside one.
BESIDE_SPLITS = re.compile(
    r"(.*[-_ ])?(unlabell?ed|unsupervised|pred(ict(ions?)?)?|extra|inference|query|gallery)",
    re.IGNORECASE,
)
_OPPOSITE = re.compile(r"(no|non|not|un|with|without)[-_ ]?mask.*", re.IGNORECASE)


def is_numbered_part(name: str) -> bool:
    """Such as part_2 or fold7, which only divides the files."""
    return bool(_NUMBERED_PART.fullmatch(name))


def is_surely_partner(name: str) -> bool:
    """A class may be called mask or text, but hardly masks or annotations."""
    role = _role_of(name)
    return bool(role and role[0]) and name.lower() not in (
        "mask",
        "label",
        "target",
        "text",
        "depth",
    )


def is_no_class(name: str) -> bool:
    return bool(_WRAPPER.fullmatch(name)) or is_surely_partner(name)


def says_nothing(name: str) -> bool:
    """For a folder that is alone where the classes would be, as in test/unknown."""
    return is_no_class(name) or bool(_UNLABELLED.fullmatch(name) or BESIDE_SPLITS.fullmatch(name))


def _role_of(name: str) -> tuple[str, str] | None:
    """With the split that the name also has, as train_masks does."""
    for role, pattern in _ROLES.items():
        if found := pattern.fullmatch(name):
            return role, found[1] or found[2] or ""
    return None


def roles_of(folders: Sequence[str]) -> list[tuple[str, str]]:
    """For each folder: the role that its files may have, and its path without the words for that.

    So images/train and masks/train both give train. Beside images, any folder may hold partners.
    """
    paths = [tuple(filter(None, folder.split("/"))) for folder in folders]
    siblings = defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            siblings[path[:depth]].add(name)
    beside_samples = {
        above for above, own in siblings.items() if any(map(_ONLY_SAMPLES.fullmatch, own))
    }
    of_classes = {above for above, own in siblings.items() if any(map(_OPPOSITE.fullmatch, own))}
    known = {name: _role_of(name) for name in set().union(*siblings.values())}
    found = []
    for path in paths:
        role, rest = SAMPLES, []
        for depth, name in enumerate(path):
            own = None if path[:depth] in of_classes else known[name]
            is_other = path[:depth] in beside_samples and not own
            if is_other and not (says_nothing(name) or is_numbered_part(name)):
                own = re.sub(r"(?<=[a-z]{2}[^s])s$", "", name.lower()), ""
            role = own[0] or role if own else role
            rest.append(own[1] if own else name)
        found.append((role, "/".join(filter(None, rest))))
    return found
