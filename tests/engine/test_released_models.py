"""Model folders of earlier releases give the events that they gave then."""

import json
import subprocess
from pathlib import Path

import pytest
import soundfile
from support import CLIPS, ROOT

from streamd import Classifier

COMMITS = {"0.3.0": "d26e811", "0.4.0": "0b93c9c"}  # Of formats 1 and 2.


@pytest.mark.parametrize("release", ["0.3.0/default", "0.3.0/light", "0.4.0/light", "0.4.0/open"])
def test_a_released_model_gives_its_recorded_events(release, tmp_path, program):
    version, name = release.split("/")
    recorded = json.loads(Path(__file__).with_name(f"events-{version}.json").read_text())
    archive = [program("git"), "-C", ROOT, "archive", f"{COMMITS[version]}:models/{name}"]
    subprocess.run(["tar", "-xC", tmp_path], input=subprocess.check_output(archive), check=True)
    classifier = Classifier(tmp_path)
    for clip in CLIPS:
        samples, rate = soundfile.read(clip, dtype="float32")
        stream = classifier.stream(rate)
        events = stream.push(samples) + stream.end()
        for event, (*fields, posterior) in zip(
            events, recorded[f"{name}/{clip.name}"], strict=True
        ):
            found = event.kind, round(event.audio_s, 3), event.speech_s, event.accent, event.state
            assert list(found) == fields
            probabilities = list((getattr(event, "posterior", None) or {}).values())
            assert probabilities == pytest.approx(posterior, abs=0.02)
