"""What pose estimators write as JSON or text: for each frame, its people in no fixed order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from simba.data.clips import MAX_FRAMES, MAX_PERSONS, natural_key
from simba.data.folders_and_zips import File
from simba.data.pending import Options
from simba.data.readers.column_names import frame_file, label_text
from simba.data.readers.table_columns import named_form
from simba.data.scratch import Scratch
from simba.data.takes import Form, Sightings, Take, check_are_clips, places_of
from simba.data.tracking import follow
from simba.errors import SimbaError
from simba.layouts import LAYOUTS, Layout

FEWEST_FRAMES_OF_A_TRACK = 0.2  # Of those with people, for the most prominent one.
LONGEST_GAPS = 10  # Times the frames that there are.
_OPENPOSE = {25: LAYOUTS["body25"], 18: LAYOUTS["openpose18"]}
_YOLO_JOINTS = (17, 21)
_BOX = 5  # A class, and a box's centre and size.


class Pose(NamedTuple):
    frame: int
    values: np.ndarray
    """(joints, values), the last a confidence."""
    track: object = None


@dataclass
class Video:
    poses: list[Pose] = field(default_factory=list)
    frames: set[int] = field(default_factory=set)
    """Empty where the format has nothing for a frame without people."""
    names: Sequence[str] = ()
    layouts: dict[int, Layout] = field(default_factory=dict)
    label: str | None = None
    note: str = ""


def _every_frame(video: Video) -> np.ndarray:
    frames = np.unique([*video.frames, *(pose.frame for pose in video.poses)])
    step = int(np.gcd.reduce(np.diff(frames))) or 1
    if video.frames or (frames[-1] - frames[0]) // step > LONGEST_GAPS * len(frames):
        return frames
    return np.arange(frames[0], frames[-1] + 1, step)


def take_of(video: Video, origin: str, scratch: Scratch) -> Take:
    poses = [pose for pose in video.poses if np.nan_to_num(pose.values[:, :-1]).any()]
    if len({pose.values.shape for pose in poses}) != 1:
        raise SimbaError("mixes poses of different joint counts" if poses else "shows no person")
    values, frames = np.array([pose.values for pose in poses]), np.array([p.frame for p in poses])
    if not (values[..., -1] > 0).any():
        values[..., -1] = values[..., :-1].any(-1)
    if len(every_frame := _every_frame(video)) > MAX_FRAMES:
        raise SimbaError(f"has {len(every_frame):,} frames; the limit is {MAX_FRAMES:,}")
    sure = np.asarray((values[..., -1] > 0).any(1))
    values, frames, ids = values[sure], frames[sure], [str(p.track) for p in poses]
    ids = [own for own, kept in zip(ids, sure, strict=True) if kept]
    tracked = "None" not in ids and len(set(zip(frames.tolist(), ids, strict=True))) == len(ids)
    if tracked:
        people = sorted(set(ids), key=natural_key)
        tracks = np.array([people.index(own) for own in ids])
    else:
        tracks = follow(frames, np.nan_to_num(values[..., [0, 1, -1]]))
        people = list(map(str, range(tracks.max() + 1)))
        if (tracks == 0).sum() < FEWEST_FRAMES_OF_A_TRACK * min(len(set(frames)), 25):
            check_are_clips([1] * len(people))
    places = places_of(frames, tracks)
    persons, notes = int(places.max()) + 1, [video.note]
    if not tracked:
        regulars = max(1, int((2 * np.bincount(places) >= len(every_frame)).sum()))
        notes += ["People were matched between frames by distance."] * (persons > 1)
        notes += ["Passers-by are left out; --persons keeps more."] * (regulars < persons)
        kept, persons = places < MAX_PERSONS, min(regulars, MAX_PERSONS)
        values, frames, tracks = values[kept], frames[kept], tracks[kept]
        people = people[: int(tracks[places[kept] < persons].max()) + 1]
    joints, size = values.shape[1:]
    columns = ("xyc" if size == 3 else "xyzc",)
    form = Form(joints * size, columns, joints, layout=video.layouts.get(joints))
    if len(video.names) == joints:
        form = replace(named_form(video.names, columns), joints=joints)
    rows = scratch.keep(values.reshape(len(values), -1))
    return Take(
        origin, replace(form, notes=tuple(filter(None, notes))),
        lambda: Sightings(rows(), frames, tracks=tracks).arranged(every_frame=every_frame),
        persons=persons, people=tuple(people), passers_by=not tracked, label=video.label,
    )  # fmt: skip


def _triples(flat: Any) -> np.ndarray:
    return np.array(flat, np.float32).reshape(-1, 3)


def _scored(points: Any, scores: Any) -> np.ndarray:
    points = np.array(points, np.float32)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ValueError(f"its keypoints have the shape {points.shape}")
    scores = np.ones(len(points)) if scores is None else scores
    return np.column_stack([points, np.array(scores, np.float32)])


def openpose_video(files: dict[int, File]) -> Video:
    video = Video(frames=set(files), layouts=_OPENPOSE, note="These are OpenPose's frames.")
    for frame, file in files.items():
        try:
            people = from_json(file.read())["people"]
            video.poses += [Pose(frame, _triples(p["pose_keypoints_2d"])) for p in people]
        except (SimbaError, ValueError, KeyError, TypeError) as error:
            raise SimbaError(f"has a bad frame, {file.base}: {error}") from None
    return video


def _yolo_pose(line: str, frame: int, options: Options) -> Pose:
    numbers, told = np.array(line.split(), float), options.wanted_layout
    for joints in [len(told.joints)] * bool(told) + list(_YOLO_JOINTS) if told else _YOLO_JOINTS:
        for size in (3, 2):
            extra = numbers[_BOX + joints * size :]  # A confidence, a track, or both.
            if len(numbers) >= _BOX + joints * size and len(extra) <= 2:
                points = numbers[_BOX : _BOX + joints * size].reshape(joints, size)
                track = int(extra[-1]) if len(extra) and extra[-1] % 1 == 0 else None
                return Pose(
                    frame, _scored(points[:, :2], points[:, 2] if size == 3 else None), track
                )
    raise ValueError(f"a line has {len(numbers)} values")


def is_yolo(file: File, options: Options) -> bool:
    """Each line has a class, a box within the image, and keypoints in that box."""
    try:
        lines = file.read(2**16).decode().strip().splitlines()
        boxes = np.array([line.split()[:_BOX] for line in lines], float).reshape(-1, _BOX)
        points = _yolo_pose(lines[0], 0, options).values[:, :2]
    except (SimbaError, ValueError, IndexError):
        return False
    points, (_, *centre, width, height) = points[points.any(1)], boxes[0]
    counts = len(boxes) > 2 and (np.diff(boxes[:, 0]) > 0).all()
    inside = (np.abs(points - centre) <= [0.6 * width, 0.6 * height]).all(1)
    is_box = not (boxes[:, 0] % 1).any() and boxes[:, 1:].min() >= 0 and boxes[:, 1:].max() <= 1
    return bool(is_box and not counts and 2 * inside.sum() >= len(inside))


def yolo_video(files: dict[int, File], options: Options) -> Video:
    video = Video(layouts={17: LAYOUTS["coco17"]}, note="These are YOLO's frames. Unused: boxes.")
    for frame, file in files.items():
        try:
            lines = file.read().decode().strip().splitlines() if file.size else []
            video.poses += [_yolo_pose(line, frame, options) for line in lines if line.strip()]
        except (SimbaError, ValueError) as error:
            raise SimbaError(f"has a bad frame, {file.base}: {error}") from None
    return video


def _by_image(entries: Iterable[tuple[object, Any]], **about: Any) -> dict[str, Video]:
    """An image's name gives its video and its frame."""
    videos: dict[str, Video] = defaultdict(lambda: Video(**about))
    for image, entry in entries:
        name, frame = frame_file(str(image))
        if entry is None:
            videos[name].frames.add(frame or 0)
        else:
            track = entry.get(
                "idx", entry.get("track_id", entry.get("attributes", {}).get("track_id"))
            )
            videos[name].poses.append(Pose(frame or 0, _triples(entry["keypoints"]), track))
    return videos


def _coco(content: dict[str, Any]) -> dict[str, Video]:
    images = {image["id"]: image["file_name"] for image in content["images"]}
    people = [entry for entry in content["annotations"] if entry.get("keypoints")]
    kinds = {kind["id"]: kind for kind in content.get("categories", ())}
    if len(used := {entry.get("category_id") for entry in people}) > 1:
        raise SimbaError("has keypoints of several categories; export one of them")
    entries = [*((name, None) for name in images.values())]
    names = kinds.get(next(iter(used), None), {}).get("keypoints", ())
    return _by_image(
        [*entries, *((images[entry["image_id"]], entry) for entry in people)],
        names=names, note="This is COCO's JSON.",
    )  # fmt: skip


def _mmpose(frames: list[Any], about: dict[str, Any]) -> Video:
    names = about.get("keypoint_id2name", {})
    video = Video(names=[names[n] for n in sorted(names, key=int)], note="This is MMPose's JSON.")
    for entry in frames:
        video.frames.add(frame := int(entry["frame_id"]))
        video.poses += [
            Pose(frame, _scored(own["keypoints"], own.get("keypoint_scores")), own.get("track_id"))
            for own in entry["instances"]
        ]
    return video


def _kinetics(content: dict[str, Any]) -> Video:
    label = label_text(str(content.get("label") or ""))
    video = Video(layouts=_OPENPOSE, label=label, note="This is kinetics-skeleton's JSON.")
    for entry in content["data"]:
        video.frames.add(frame := int(entry["frame_index"]))
        video.poses += [
            Pose(frame, _scored(np.reshape(own["pose"], (-1, 2)), own["score"]))
            for own in entry["skeleton"]
        ]
    return video


def _videos_in(content: Any) -> dict[str, Video]:
    keys = set(content[0] if isinstance(content, list) and content else content)
    if {"images", "annotations"} <= keys:
        return _coco(content)
    if {"image_id", "keypoints"} <= keys:
        entries = ((entry["image_id"], entry) for entry in content)
        return _by_image(entries, note="This is AlphaPose's JSON.")
    if "instance_info" in keys:
        return {"": _mmpose(content["instance_info"], content.get("meta_info", {}))}
    if {"frame_id", "instances"} <= keys:
        return {"": _mmpose(content, {})}
    if "data" in keys:
        return {"": _kinetics(content)}
    raise KeyError(next(iter(sorted(map(str, keys))), "nothing"))


def json_takes(file: File, scratch: Scratch) -> Iterator[Take]:
    try:
        content = from_json(file.read().removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise SimbaError(f"is cut off or is not JSON ({error})") from None
    try:
        videos = {name: video for name, video in _videos_in(content).items() if video.poses}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        raise SimbaError(
            "is not JSON as OpenPose, AlphaPose, MMPose, COCO, kinetics-skeleton or NW-UCLA have "
            "it. Save the keypoints as a table, with a row for each frame"
        ) from None
    if not videos:
        raise SimbaError("shows no person")
    check_are_clips([len({pose.frame for pose in video.poses}) for video in videos.values()])
    for name, video in videos.items():
        name = name if len(videos) > 1 else ""
        yield replace(take_of(video, f"{file}: {name}" if name else str(file), scratch), name=name)
