"""`model.json`: everything about a model but its weights."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FORMAT_VERSION = 3  # Each format is the one before, with more that is optional.
_MAX_MEMBERS = 64

Rule = Literal["weighted", "voting", "templates"]

_Name = Annotated[str, Meta(min_length=1, max_length=128)]
_Probability = Annotated[float, Meta(gt=0, le=1)]
_Seconds = Annotated[float, Meta(ge=0, le=3600)]
_Positive = Annotated[float, Meta(gt=0, le=3600)]
_Logit = Annotated[float, Meta(ge=-1000, le=1000)]
_File = Annotated[str, Meta(pattern=r"^[^/\\\x00]+$")]
_Count = Annotated[int, Meta(ge=1, le=100)]


class _Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Features(_Section, frozen=True):
    rate: Literal[8000, 16000]
    block_frames: _Count  # The network gives one output per block.


class NetworkFile(_Section, frozen=True):
    file: _File
    delay_frames: Annotated[int, Meta(ge=0, le=1000)]  # How far its outputs lag the audio.


class Member(_Section, frozen=True):
    output: _Name
    weight: _Logit


class Schedule(_Section, frozen=True, omit_defaults=False):
    """Limits on the expert's work. With a schedule, its windows do not overlap."""

    min_blocks: _Count = 3  # The shortest remainder that it takes.
    pause_s: _Seconds = 0.6  # A pause this long makes it take the remainder.
    budget_s: _Seconds = 11.0  # The speech that it may process for one speaker.
    refill: Annotated[float, Meta(ge=0, le=1)] = 0.1  # Budget regained per second of speech.


class Expert(_Section, frozen=True):
    """A heavy member that processes a speaker's speech a window at a time."""

    file: _File
    first_blocks: _Count
    window_blocks: _Count
    weight: _Logit
    worth: Annotated[float, Meta(gt=0, le=1000)]  # Of a second of a window, in the network's.
    rest_above: _Probability
    members: Annotated[tuple[Member, ...], Meta(min_length=1, max_length=_MAX_MEMBERS)] = (
        Member("logits", 1.0),
    )
    schedule: Schedule | None = None

    def due_blocks(self, speech_blocks: int) -> int:
        """Without a schedule: the length of the window that is due after this much speech."""
        due = speech_blocks == self.first_blocks or not speech_blocks % self.window_blocks
        return min(speech_blocks, self.window_blocks) if due else 0


class Fusion(_Section, frozen=True):
    bias: tuple[_Logit, ...]  # One per label.
    doubt_s: _Seconds  # Evidence is averaged with this much speech that favours no label.
    fade_s: _Positive  # Speech after which evidence is worth 1/e.
    rule: Rule = "weighted"
    # These are for the other two rules.
    crisp: bool = False
    sharpness: _Logit = 1.0
    templates: tuple[tuple[tuple[_Logit, ...], ...], ...] = ()  # [labels, members, labels]
    saturation_s: _Positive | None = None  # The most that any amount of speech counts for.


class Thresholds(_Section, frozen=True):
    speech_start: _Probability
    speech_continue: _Probability
    min_speech_s: _Seconds
    decide: _Probability
    keep: _Probability
    unknown_after_s: _Seconds

    def __post_init__(self) -> None:
        if self.keep > self.decide:
            raise ValueError("`keep` is above `decide`")


class English(_Section, frozen=True, omit_defaults=False):
    """How the `english` outputs are fused. A weight of 0 means that there is no such output."""

    network_weight: _Logit = 1.0
    expert_weight: _Logit = 0.0
    worth: _Positive = 1.0  # Of a second of the expert's, in the network's.
    bias: _Logit = 0.0
    doubt_s: _Seconds = 0.5
    decide: _Probability = 0.8  # No decision is made under this probability of English.
    keep: _Probability = 0.4  # Under this a decision lapses, and the state is `unknown`.
    rest_below: Annotated[float, Meta(ge=0, le=1)] = 0.05  # Under this the expert rests.

    def __post_init__(self) -> None:
        if self.keep > self.decide:
            raise ValueError("`keep` is above `decide`")


class Speakers(_Section, frozen=True, omit_defaults=False):
    """Speaker tracking, from the network's `embedding` output. Costs are in log odds."""

    # The log odds that two stretches of speech are one person's: see `engine.tracker`.
    slope: _Logit = 32.0
    midpoint: _Logit = 0.72
    offset: _Logit = 0.09
    half_s: _Positive = 1.2
    change_cost: _Logit = 2.0  # Of a change of speaker with no pause.
    pause_cost: _Logit = 0.5  # Of one at a pause.
    new_cost: _Logit = 8.0  # Added if the speaker is a new one.
    merge_cost: _Logit = 1.0  # Of finding that two speakers are one.
    split_cost: _Logit = 10.0  # Of finding that one speaker is two.
    search_slope: _Logit = 18.0  # The log odds per second and unit of cosine in the Viterbi search.


class Gate(_Section, frozen=True, omit_defaults=False):
    """The quiet gate, which skips the features and the network while the level is steady."""

    range_db: Annotated[float, Meta(ge=0, le=20)] = 4.0
    hold_s: Annotated[float, Meta(gt=0, le=30)] = 0.6
    # After this much quiet, the network starts from zero state. It outlasts a turn, so that a
    # person on a channel of their own is remembered while the other talks.
    restart_after_s: _Seconds = 8.0


class Terms(_Section, frozen=True, omit_defaults=False):
    commercial_use: bool
    share_alike: bool = False
    attribution: tuple[str, ...] = ()  # The credit that each source asks for.


class Spec(_Section, frozen=True):
    format_version: int
    name: _Name
    labels: Annotated[tuple[_Name, ...], Meta(min_length=2)]
    features: Features
    network: NetworkFile
    members: Annotated[tuple[Member, ...], Meta(max_length=_MAX_MEMBERS)]
    fusion: Fusion
    thresholds: Thresholds
    licence: str
    expert: Expert | None = None
    english: English | None = None
    speakers: Speakers | None = None
    gate: Gate | None = None
    terms: Terms | None = None

    @property
    def files(self) -> list[str]:
        return [part.file for part in (self.network, self.expert) if part]

    @property
    def all_members(self) -> tuple[Member, ...]:
        return self.members + (self.expert.members if self.expert else ())

    def __post_init__(self) -> None:
        if not self.all_members:
            raise ValueError("it has no `members` and no `expert`")
        shapes = [[len(row) for row in template] for template in self.fusion.templates]
        shape = [len(self.labels)] * len(self.all_members)
        if self.fusion.rule == "templates" and shapes != [shape] * len(self.labels):
            raise ValueError("`templates` needs, for each label, a row of labels for each member")
        if len(set(self.labels)) != len(self.labels):
            raise ValueError("a label is repeated")
        if len(self.fusion.bias) != len(self.labels):
            raise ValueError(f"{len(self.labels)} labels, but {len(self.fusion.bias)} biases")
