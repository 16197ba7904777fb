"""What the name of a column says that it holds."""

import re
from functools import lru_cache

from simba.data.joint_names import words_of

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test",
          "val": "val", "valid": "val", "validation": "val"}  # fmt: skip
MISSING = ("", "nan", "na", "n/a", "#n/a", "none", "null", "-", "?")

_NUMBERED = "(_?(id|idx|index|no|nr|num|number|name|count|code|path))?"
_ROLES = {
    "frame": f"(frame|frames|image|img|step|tick|time_?step|(video_)?frame){_NUMBERED}",
    "time": "(frame_|elapsed_|relative_)?(t|time|time_?stamp|stamp|elapsed|seconds|secs?|ms|millis"
    "|date_?time)(_?(in_)?(s|secs?|seconds|ms|msec|millis|milliseconds|us|usec|ns))?",
    "label": f"((action|activity|class|gesture|exercise|pose|true)_)?(label|labels|class|action"
    f"|activity|gesture|exercise|category|target|sign|behaviou?r|pose){_NUMBERED}",
    "clip": "(source_)?(clip|video|vid|sequence|seq|sample|take|trial|recording|file|rep|repetition"
    f"|episode|segment|session|path|video_file){_NUMBERED}",
    "person": f"(person|body|track|tracker|tracking|tracklet|player|instance|individual|skeleton"
    f"|hand|handedness){_NUMBERED}",
    "joint": f"(joint|landmark|keypoint|kp|lm|point|marker|body_?part|node)(_?type)?{_NUMBERED}",
    "group": "(group|subject|participant|performer|actor|signer|patient|user|camera|view)"
    + _NUMBERED,
    "split": "split|set|subset|partition",
    "counter": r"|id|index|idx|unnamed_\d+|row(_id)?|n|no|\w*bodyparts_coords|index_level_0",
}
# Columns that can change along a clip without dividing it.
_ASIDES = re.compile(
    r"(^|_)(b?box|rect|roi|angles?|rot|rotation|ori|orientation|quat|quaternion|q[wxyz]?|vel"
    r"|velocity|speed|acc|acceleration|var|variance|cov|covariance|std|fps|width|height|state"
    r"|status|tracked|detected|valid|presence|score|conf|confidence|notes?|comments?|remarks?)(_|$)"
)


def snake_case(name: str) -> str:
    return "_".join(words_of(name))


@lru_cache(4096)
def role_of(name: str) -> str | None:
    key = snake_case(name)
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, key)), None)


def is_aside(name: str) -> bool:
    return _ASIDES.search(snake_case(name)) is not None


def label_text(cell: str) -> str | None:
    """A class that is called `none` or `-` is still a class."""
    return None if cell.lower() in ("", "nan", "-1") else re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def frame_file(name: str) -> tuple[str, int | None]:
    """The video and the frame's number, from a name such as `take_0012.jpg`."""
    stem = re.sub(r"([._](jpe?g|png|bmp|webp|tiff?)(\.rf\.\w+)?)+$", "", name, flags=re.I)
    match = re.fullmatch(r"(.*?)[-_ ./]*(\d{1,18})", stem, re.DOTALL)
    return (match[1], int(match[2])) if match else (stem, None)


def is_image(name: str) -> bool:
    return re.search(r"\.(jpe?g|png|bmp|webp|tiff?)$", name, re.I) is not None
