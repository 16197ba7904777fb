import pytest

from simba import SimbaError
from simba.layouts import LAYOUTS, find_layout
from simba.running.config import SHIPPED, load_config
from simba.settings import TrainSettings
from simba.training.schedule import Schedule


def test_shipped_configs():
    configs = {name: load_config([name]) for name in SHIPPED}
    assert set(configs) == {
        *("demo", "custom", "nw_ucla", "nw_ucla_small", "nw_ucla_shift_gcn"),
        *("ntu60_xsub", "ntu60_xview", "ntu120_xsub", "ntu120_xset"),
    }
    assert configs["nw_ucla"].train == TrainSettings()
    xset = configs["ntu120_xset"]
    assert (xset.out, xset.data.split, xset.model.gate) == ("runs/ntu120_xset", "xset", True)
    assert load_config([]) == configs["demo"]


def test_the_recipe_applies_to_any_config_and_overrides_still_count():
    small, config = (
        load_config(["nw_ucla_small"]),
        load_config(["ntu60_xsub", "train.lr=1", "recipe=tuned"]),
    )
    assert (config.train.optimizer, config.train.lr, config.train.epochs) == ("adamw", 1, 90)
    assert config.preprocess.scaling == small.preprocess.scaling and config.model.gate
    with pytest.raises(SimbaError, match="Did you mean tuned"):
        load_config(["recipe=tune"])


def test_the_small_config_has_the_whole_recipe():
    assert load_config(["nw_ucla_small"]) == load_config(["nw_ucla_small", "recipe=tuned"])


def test_overrides_keep_their_text():
    config = load_config(["out=007", "streams=[joint, bone]", "train.lr=3e-4", "data.path=a,b=c"])
    assert (config.out, config.streams, config.train.lr) == ("007", ("joint", "bone"), 3e-4)
    assert config.data.path == ("a,b=c",)
    assert load_config(["data.path=[a,b]"]).data.path == ("a", "b")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.epoch=3", "unknown key train.epoch. Did you mean train.epochs?"),
        ("trian.lr=3", "Did you mean train.lr?"),
        ("epochs=3", "Did you mean train.epochs?"),
        ("train.epochs=0", "train.epochs cannot be '0'"),
        ("train.lr=nan", "train.lr cannot be"),
        ("streams=bones", "'bone'"),
        ("model.strided_layers=9", "must not exceed layers"),
        ("nw_ucl", "Did you mean nw_ucla?"),
    ],
)
def test_mistakes_are_named(argument, message):
    with pytest.raises(SimbaError) as error:
        load_config([argument])
    assert message in str(error.value)


def test_a_file_builds_on_a_shipped_config_and_runs_no_code(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("base: custom\ntrain: {lr: 1e-2}")
    config = load_config([str(path)])
    assert (config.train.lr, config.train.optimizer, config.out) == (0.01, "adamw", "runs/mine")
    path.write_text("seed: !!python/object/apply:os.getpid []")
    with pytest.raises(SimbaError, match="not valid YAML"):
        load_config([str(path)])


def test_the_papers_schedule():
    schedule = Schedule(TrainSettings(), 1020)
    assert (schedule.epoch_steps, schedule.steps) == (318, 318 * 400)
    rates = [schedule.learning_rate(318 * epoch) for epoch in (0, 4, 109, 110)]
    assert rates == pytest.approx([0.005, 0.025, 0.025, 0.0025])


def test_cosine_rises_then_falls_to_nothing():
    schedule = Schedule(TrainSettings(schedule="cosine", epochs=20, passes=None), 7)
    rates = [schedule.learning_rate(step) for step in range(schedule.steps)]
    peak = rates.index(0.025)
    assert schedule.epoch_steps == 50 and peak == 249 and 0 < rates[-1] < 1e-6
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:])[::-1]


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_built_in_layouts_are_symmetric(layout):
    twin = dict(layout.mirror) | {right: left for left, right in layout.mirror}
    assert layout.name.endswith(str(len(layout.joints))) or "kinect" in layout.name
    assert all(
        layout.parents[twin[j]] == twin.get(layout.parents[j], layout.parents[j]) for j in twin
    )


@pytest.mark.parametrize("parents", ["[1, 2, 0]", "[0, 1, 1]", "[0, 0]", "[0, 0, 3]", "[0, 2, 1]"])
def test_a_layout_must_be_a_tree(tmp_path, parents):
    (tmp_path / "bad.yaml").write_text(f"joints: [a, b, c]\nparents: {parents}")
    with pytest.raises(SimbaError, match=r"bad\.yaml: (parents|joints)"):
        find_layout(tmp_path / "bad.yaml")
