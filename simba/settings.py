"""Every setting of a training run. The defaults are the paper's, for NW-UCLA."""

from functools import reduce
from operator import getitem
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    model_validator,
)

from simba.data.clips import MAX_PERSONS
from simba.data.sampling import Preprocessing, Rotation
from simba.data.splits import Selection
from simba.errors import SimbaError
from simba.models.architecture import STREAMS, Architecture, Stream
from simba.schema import Record, TypedList

Precision = Literal["auto", "fp32", "bf16", "fp16", "fp64"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


def _one_or_several(value: object) -> object:
    """A path may hold a comma, so only brackets make a list."""
    return [value] if isinstance(value, str) and not value.startswith("[") else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, int) else value


class DataSettings(Selection):
    path: Annotated[tuple[str, ...] | None, TypedList, BeforeValidator(_one_or_several)] = None
    """A prepared data set, or any sources that `simba prepare` reads: one, or `[a,b]`."""
    layout: str | None = None
    """A built-in layout or a YAML file, where the data does not say."""
    persons: int | None = Field(default=None, ge=1, le=MAX_PERSONS)
    """The persons of a clip, where the data does not say, or how many of them to keep."""
    columns: Literal["xy", "xyc", "xyz", "xyzc"] | None = None
    """The values of one joint, where the data does not say; c is a confidence."""
    labels: str | None = None
    """A table of each clip's class, or of the actions in long recordings."""
    between: str | None = None
    """The class of the stretches between those actions."""
    describe: str | None = None
    """A YAML file that names columns and axes."""
    fps: PositiveFloat | None = None
    """The frames a second, where the data has no times."""

    def reading(self) -> dict[str, Any]:
        return self.model_dump(exclude={"path", *Selection.model_fields})

    def sources(self) -> tuple[str, ...]:
        if not self.path:
            raise SimbaError("Say where the clips are, with data.path=...")
        return self.path

    def selection(self) -> Selection:
        return Selection(**self.model_dump(include=set(Selection.model_fields)))


class TrainSettings(Record):
    epochs: PositiveInt | None = 400
    """With null, more for more classes and clips."""
    passes: PositiveInt | None = 5
    """Passes over the data in one epoch. With null, as many as make 50 steps."""
    max_steps: PositiveInt | None = None
    """Ends each stream early. The schedule still follows `epochs`."""
    batch_size: PositiveInt = 16
    """Global, whatever the number of ranks."""
    accumulate: PositiveInt = 1
    """Splits a batch into at least this many pieces. Each has its own norm statistics."""
    piece_size: PositiveInt | None = None
    """The most clips in a piece. Pieces save memory, and ranks that take whole ones never wait."""
    sync_norms: bool = True
    """Ranks that share a piece pool its norm statistics. Otherwise results depend on the ranks."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """SGD has Nesterov momentum 0.9."""
    lr: PositiveFloat = 0.025
    weight_decay: NonNegativeFloat = 4e-4
    decayed: Literal["all", "matrices"] = "all"
    """`matrices` spares the norms, masks, biases and Mamba's own small parameters."""
    sharpness_radius: NonNegativeFloat = 0
    """Above 0, each gradient is taken this far uphill, which doubles a step's time."""
    schedule: Literal["steps", "cosine"] = "steps"
    warmup_epochs: int = Field(default=5, ge=0)
    decay_epochs: Annotated[tuple[PositiveInt, ...], TypedList] = (110,)
    """With `steps`, the learning rate falls tenfold after each of these."""
    label_smoothing: float = Field(default=0, ge=0, lt=1)
    rotation: Rotation = "view"
    """`view` turns a clip by up to 60 degrees about two axes; `tilt` by 0.3 rad about all."""
    mirror: bool | Literal["auto"] = False
    """Mirrors half of the samples. `auto` takes fewer, and spares classes tied to a side."""
    balance: bool = False
    """Repeats the clips of rare classes."""
    calibration: float = Field(default=0, ge=0, le=0.5)
    """This share of the clips joins training late, having calibrated the confidence."""
    distort: bool = False
    """Warps each sample's time, stretches and slants its body, and adds noise to its joints."""
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it. Parameters stay in fp32 or, with fp64, fp64."""

    @model_validator(mode="after")
    def _pieces_have_clips(self) -> Self:
        if self.accumulate > self.batch_size:
            raise ValueError(f"accumulate must not exceed batch_size ({self.batch_size})")
        return self


class ClusterSettings(Record):
    launcher: Literal["accelerate", "deepspeed"] = "accelerate"
    """What the SLURM scripts start on each node."""
    zero_stage: int = Field(default=1, ge=0, le=2)
    """The ZeRO stage under the `deepspeed` launcher."""
    ranks_per_node: PositiveInt | None = None
    """How many processes a SLURM node runs: by default one for each GPU, or else one."""


class Config(Record):
    out: str = "runs/simba"
    """The run's folder; by default `runs/` and the config's name."""
    seed: Annotated[tuple[Seed, ...], TypedList, BeforeValidator(_as_list)] = Field(
        default=(0,), min_length=1
    )
    """Several make a run each."""
    streams: Annotated[tuple[Stream, ...], TypedList] = Field(default=STREAMS, min_length=1)
    init: str | None = None
    """A trained model to fine-tune. It brings its own `model` and `preprocess` settings."""
    score: bool = True
    """Scores and fuses the streams on the test clips after training."""
    checkpoint_seconds: NonNegativeFloat = 30
    """The time between checkpoints."""
    tensorboard: bool = True
    track: Annotated[tuple[Literal["wandb", "mlflow"], ...], TypedList] = ()
    data: DataSettings = DataSettings()
    preprocess: Preprocessing = Preprocessing()
    model: Architecture = Architecture()
    train: TrainSettings = TrainSettings()
    cluster: ClusterSettings = ClusterSettings()

    @field_serializer("seed")
    def _one_seed_is_a_number(self, seeds: tuple[int, ...]) -> int | list[int]:
        return seeds[0] if len(seeds) == 1 else list(seeds)

    def flat(self) -> dict[str, Any]:
        """Each setting under its full key."""
        values = self.model_dump(mode="json")
        return {key: reduce(getitem, key.split("."), values) for key in self.keys_in_full()}
