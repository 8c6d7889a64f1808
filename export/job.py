"""What `streamd train` is asked to do. docs/training.md explains each field."""

from dataclasses import dataclass
from pathlib import Path

from streamd.inference.spec import Rule


@dataclass(frozen=True)
class Job:
    source: Path
    out: Path
    name: str
    recipe: str
    base: str
    accents: tuple[str, ...]
    licences: tuple[str, ...]
    train_only: tuple[str, ...]
    encoders: dict[str, tuple[int, ...]]
    late_encoders: dict[str, tuple[int, ...]]
    expert: tuple[str, tuple[int, ...]] | None
    steps: int
    late_steps: int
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
