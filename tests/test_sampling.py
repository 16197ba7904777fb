import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from simba.data.sampling import Augmentation, Plan, Preprocessing, apply_plan, plan_batch
from simba.layouts import LAYOUTS

LAYOUT = LAYOUTS["kinect_v1"]
RAW = Preprocessing(frames=16, sampling="window", scaling="none")
preprocessings = st.builds(
    Preprocessing,
    frames=st.integers(2, 20),
    sampling=st.sampled_from(["pick", "window"]),
    scaling=st.sampled_from(["axes", "body", "none"]),
)


def random_clip(frames, persons=1, coordinates=3):
    random = np.random.default_rng(frames)
    return random.normal(size=(frames, persons, 20, coordinates)).astype(np.float32)


def planned(clip, how, rotation=None, seed=0, distort=False):
    augmentation = rotation and Augmentation(rotation, [np.random.default_rng(seed)], None, distort)
    return plan_batch(clip, np.array([[0, len(clip)]]), how, LAYOUT, augmentation)


def sampled(clip, *settings, **named):
    return apply_plan(clip, planned(clip, *settings, **named))[0]


@pytest.mark.parametrize("frames", [1, 31, 201])
def test_nw_ucla_test_preprocessing(frames):
    clip = random_clip(frames)
    low, high = clip.min((0, 1, 2)), clip.max((0, 1, 2))
    expected = (2 * (clip - low) / (high - low) - 1)[
        (np.linspace(0, frames - 1, 52) + 1e-9).astype(int)
    ]
    np.testing.assert_allclose(sampled(clip, Preprocessing()), expected, atol=1e-6)


def test_a_flat_axis_becomes_zero():
    clip = random_clip(5)
    clip[..., 2] = 3
    assert not sampled(clip, Preprocessing())[..., 2].any()


@given(frames=st.integers(1, 90), how=preprocessings, coordinates=st.integers(2, 3))
def test_the_place_in_the_room_does_not_matter(frames, how, coordinates):
    clip = random_clip(frames, 2, coordinates)
    np.testing.assert_allclose(
        sampled(clip + 5, how, "view"), sampled(clip, how, "view"), atol=1e-5
    )


@pytest.mark.parametrize("scaling", ["axes", "body"])
def test_the_unit_does_not_matter(scaling):
    clip, how = random_clip(9, 2), Preprocessing(scaling=scaling)
    np.testing.assert_allclose(sampled(clip * 1000, how), sampled(clip, how), atol=1e-5)


@given(
    frames=st.integers(1, 90), how=preprocessings, seed=st.integers(0, 99), distort=st.booleans()
)
def test_training_draws_stay_inside_the_clip_and_in_order(frames, how, seed, distort):
    clip = random_clip(frames)
    plan = planned(clip, how, "tilt", seed, distort)
    assert plan.before.min() >= 0 and plan.after.max() < frames
    assert (np.diff(plan.before.ravel()) >= 0).all()
    in_torch = apply_plan(torch.from_numpy(clip), Plan(*map(torch.from_numpy, plan)))
    np.testing.assert_allclose(in_torch, apply_plan(clip, plan), atol=1e-5)


@pytest.mark.parametrize("rotation", ["view", "tilt"])
def test_rotation_keeps_lengths(rotation):
    clip = random_clip(1)
    turned, still = sampled(clip, RAW, rotation), sampled(clip, RAW)
    assert not np.allclose(turned, still, atol=0.01)
    np.testing.assert_allclose(*(np.linalg.norm(x, axis=-1) for x in (turned, still)), atol=1e-5)


def test_mirroring_swaps_the_sides_of_half_of_the_samples():
    clip, spans = random_clip(1), np.array([[0, 1]] * 200)
    generators = [np.random.default_rng(seed) for seed in range(200)]
    plan = plan_batch(
        clip, spans, RAW, LAYOUT, Augmentation("none", generators, [0.5] * len(spans))
    )
    batch, plain = apply_plan(clip, plan), sampled(clip, RAW)
    sides = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15]
    mirrored = [np.allclose(x, plain[:, :, sides] * [-1, 1, 1]) for x in batch]
    assert 70 < sum(mirrored) < 130 and np.allclose(batch[np.logical_not(mirrored)], plain)


@given(frames=st.integers(1, 90), coordinates=st.integers(2, 3), seed=st.integers(0, 99))
def test_distortion_is_moderate_in_any_unit_and_keeps_sides(frames, coordinates, seed):
    clip = np.repeat(random_clip(1, 2, coordinates), frames, axis=0)
    clip[:, 1] = 0
    plain, distorted = sampled(clip, RAW), sampled(clip, RAW, "none", seed, distort=True)
    assert 0.01 < np.linalg.norm(distorted - plain) / np.linalg.norm(plain) < 0.5
    assert not distorted[:, 1].any()
    assert np.linalg.det(planned(clip, RAW, "none", seed, distort=True).matrix) > 0
    in_millimetres = sampled(clip * 1000, RAW, "none", seed, distort=True)
    np.testing.assert_allclose(in_millimetres / 1000, distorted, atol=1e-5)


def test_an_absent_person_stays_zero_or_is_copied():
    clip = random_clip(9, 2)
    clip[:, 1] = 0
    assert not sampled(clip, Preprocessing(), "view")[:, 1].any()
    copied = sampled(clip, RAW.model_copy(update={"absent_person": "copy"}))
    assert copied.any() and np.array_equal(copied[:, 0], copied[:, 1])
