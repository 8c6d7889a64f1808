"""What `streamd train` is asked to do. docs/training.md explains each field."""

from dataclasses import dataclass
from pathlib import Path

from streamd.inference.spec import Rule


@dataclass(frozen=True)
class Job:
    sources: tuple[Path, ...]
    out: Path
    name: str
    recipe: str
    base: str
    accents: tuple[str, ...]
    licences: tuple[str, ...]
    train_only: tuple[str, ...]
    encoders: dict[str, tuple[int, ...]]
    late_encoders: dict[str, tuple[int, ...]]
    tuned_teacher: tuple[str, tuple[int, ...]] | None
    expert: tuple[str, tuple[int, ...]] | None
    expert_seconds: float | None
    init: str | None
    speakers_from: str | None
    speaker_steps: int
    weights: dict[str, float]
    steps: int
    late_steps: int
    tuned_steps: int
    expert_steps: int
    epochs: int
    groups: tuple[str, ...]
    fusion: Rule
    crisp: bool
    foreign: Path | None
    noise: Path | None
    rooms: Path | None
    about: Path | None
    work: Path | None
    measure: bool

    @property
    def builds_on_base(self) -> bool:
        return self.recipe in ("adapt", "extend")

    @property
    def is_study(self) -> bool:
        return self.recipe != "distil" and not self.builds_on_base
