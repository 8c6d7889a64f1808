"""`streamd train`, on real speech."""

import json
import os
import subprocess

import pytest
import torch
from support import (
    CLIP,
    STREAMD,
    assert_refused,
    patched,
    pcm,
    read,
    rows,
    streamd,
    wait_for,
    write_manifest,
    write_toy_model,
)

from export.recipes.common import networks_of
from streamd import Classifier
from streamd.inference.model import Model

HOME, ABROAD = "north_american", "east_asian"
NAMES = {HOME: "home | <b>", ABROAD: "ābroad"}
TRAINING_S = 400
# A few steps teach a network no VAD, and without speech there would be nothing to calibrate on.
ALL_IS_SPEECH = """
from export.nets.network import Network
make = Network.__init__
def biased(self, *args):
    make(self, *args)
    self.speech_head.bias.data.fill_(9)
Network.__init__ = biased
"""
LITTLE_AUGMENTATION = """
from export.augment import dataset, sounds
from export.training import distil, embeddings, tuned_teacher
sounds._SYNTHETIC_SOUNDS = dataset._CHANNELS = 50
embeddings._LEAST_ROWS, embeddings._NETWORK_PASSES, embeddings._SPEAKER_WINDOWS = 128, 1, 2
distil._READ_OUT_ROWS = tuned_teacher._SAMPLED_ROWS = 16
"""


def train_quickly(*arguments, code=""):
    """For tests that do not judge accuracy."""
    command = [*patched(LITTLE_AUGMENTATION + code)[:-1], "train", *arguments]
    result = subprocess.run(map(str, command), capture_output=True, text=True, timeout=TRAINING_S)
    assert result.returncode == 0, result.stderr
    return result


def first_rows(data, split, corpus, accent, count):
    wanted = split, corpus, accent
    found = {
        row["speaker"]: row | {"path": data / "english" / row["path"]}
        for row in reversed(rows(data / "english"))
        if (row["split"], row["corpus"], row["accent"]) == wanted
    }
    return list(found.values())[-count:]


@pytest.fixture(scope="module")
def own_corpus(data, tmp_path_factory):
    """Speakers that the shipped model has not heard, under a user's own labels."""
    return write_manifest(
        tmp_path_factory.mktemp("corpus"),
        [
            {"path": row["path"], "accent": name, "speaker": row["speaker"]}
            for accent, name in NAMES.items()
            for row in first_rows(data, "test", "accent_archive", accent, 15)
        ],
    )


@pytest.fixture(scope="module")
def adapted(own_corpus, tmp_path_factory):
    """A model trained over another one, with a kill on the way."""
    out = write_toy_model(tmp_path_factory.mktemp("kiosk"))
    (out / "notes.txt").write_text("mine")
    command = [*STREAMD, "train", own_corpus, "--out", out, "--base", "light"]
    with subprocess.Popen(command) as process:
        wait_for(lambda: list(out.glob(".*/audio-*.pt")) or process.poll() is not None, TRAINING_S)
        process.kill()
    assert Classifier(out).classify(CLIP).model == "toy"

    (stage,) = out.glob(".*/audio-*.pt")
    os.utime(stage, (1, 2))
    with subprocess.Popen(command) as process:
        wait_for(lambda: list(out.glob(".*/pooled-*.pt")) or process.poll() is not None, TRAINING_S)
        assert stage.stat().st_mtime == 2
    assert process.returncode == 0
    return out


def test_an_adapted_model_takes_the_old_ones_place_and_nothing_elses(adapted):
    spec = json.loads((adapted / "model.json").read_text())
    names = {"model.json", spec["network"]["file"], "README.md", "notes.txt"}
    names |= {"training-speakers.txt", "class-statistics.npz"}
    assert {path.name for path in adapted.iterdir()} == names
    card = (adapted / "README.md").read_text()
    assert r"| home \| \<b\> | 12 |" in card
    assert "Non-commercial" in card


def test_an_adapted_model_is_served(adapted, watched):
    running, listener = watched("--input", "-", "--model", adapted)
    running.feed(pcm(read(CLIP)), last=True)
    end = listener.until("end/")
    assert (end["model"], set(end["posterior"])) == (adapted.name, set(NAMES.values()))
    assert end["speech_s"] == Classifier("light").classify(CLIP).speech_s


def test_an_adapted_model_is_right_on_the_speakers_it_has_not_heard(adapted, own_corpus, tmp_path):
    result = streamd("evaluate", own_corpus, "--model", adapted, "--out", tmp_path)
    assert "left out 24 speakers" in result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["speakers"] == 6
    assert report["balanced_accuracy"] > 0.8
    assert f"is {report['balanced_accuracy']:.3f}" in (adapted / "README.md").read_text()
    page = (tmp_path / "report.html").read_text()
    assert "home | &lt;b&gt;" in page and "<b>" not in page


def test_a_model_from_permissive_data_has_no_shipped_weights_and_names_what_it_lost(data, tmp_path):
    sources = (HOME, "vctk"), ("british_irish", "vctk"), ("arabic", "accent_archive")
    manifest = write_manifest(
        tmp_path, [row for a, corpus in sources for row in first_rows(data, "train", corpus, a, 9)]
    )
    options = "--licence", "CC BY", "--encoder", "openai/whisper-tiny:1", "--steps", 3
    options += "--expert", "openai/whisper-tiny:1", "--fusion", "templates"
    options += "--expert-steps", 1, "--speaker-steps", 2, "--no-measure"
    options += "--late-encoder", "openai/whisper-tiny:2"
    options += "--tuned-teacher", "openai/whisper-tiny:1", "--tuned-steps", 2
    result = train_quickly(manifest, "--out", tmp_path / "m", *options, code=ALL_IS_SPEECH)
    assert "left out, with under 3 speakers: arabic" in result.stderr
    spec = json.loads((tmp_path / "m/model.json").read_text())
    assert spec["licence"] == (
        'Trained on data under CC-BY. Its expert is cut from "openai/whisper-tiny", '
        "whose licence holds too."
    )
    assert spec["terms"] == {
        "commercial_use": True,
        "share_alike": False,
        "attribution": ["vctk (CC-BY)"],
    }
    assert "speakers" in spec and "english" not in spec
    assert [len(template) for template in spec["fusion"]["templates"]] == [3, 3]
    card = (tmp_path / "m/README.md").read_text()
    assert "second round" in card and "last round of 2 steps" in card
    assert Classifier(tmp_path / "m").labels == ("british_irish", HOME)

    own, shipped = (networks_of(model).network for model in (Model(tmp_path / "m"), Model("light")))
    likeness = torch.cosine_similarity(
        *(n.mix.up.weight.flatten().float() for n in (own, shipped)), 0
    )
    assert likeness < 0.5


def test_missing_files_and_a_folder_of_other_things_are_refused_before_training(tmp_path):
    manifest = write_manifest(
        tmp_path,
        [{"path": f"{i}.opus", "accent": "ab"[i % 2], "speaker": i} for i in range(8)],
    )
    for i in 0, 1, 2, 4, 5, 7:
        (tmp_path / f"{i}.opus").write_bytes(CLIP.read_bytes())
    assert_refused(streamd("train", manifest, "--out", tmp_path / "m"), "rows 5, 8", "3.opus")
    assert not (tmp_path / "m").exists()
    assert_refused(streamd("train", manifest, "--out", tmp_path), "neither empty nor a model")


def test_shipped_weights_cannot_be_asked_for_beside_a_licence_filter(tmp_path):
    options = "--out", tmp_path, "--recipe", "adapt", "--licence", "CC0"
    assert_refused(streamd("train", "m.csv", *options), "--licence", "distil")


@pytest.mark.parametrize(
    ("steps", "teacher"), [("--late-steps", "--late-encoder"), ("--tuned-steps", "--tuned-teacher")]
)
def test_the_steps_of_a_further_round_need_its_teacher(tmp_path, steps, teacher):
    assert_refused(streamd("train", "m.csv", "--out", tmp_path, steps, 5), teacher)


def test_another_models_weights_cannot_be_a_start_beside_a_licence_filter(tmp_path):
    options = "--out", tmp_path, "--init", "light", "--licence", "CC0"
    assert_refused(streamd("train", "m.csv", *options), "--licence", "--init")


def test_a_model_is_adapted_to_another_language_with_voting_and_stays_free_to_decide(
    data, tmp_path
):
    listed = rows(data / "languages")
    labelled = [
        {"path": data / "languages" / row["path"], "accent": language, "speaker": row["speaker"]}
        for language in ("de", "fr")
        for row in [row for row in listed if row["language"] == language][:14]
    ]
    options = "--out", tmp_path / "m", "--base", "light", "--fusion", "voting", "--no-measure"
    result = train_quickly(write_manifest(tmp_path, labelled), *options)
    assert "does not sound English" in result.stderr
    spec = Model(tmp_path / "m").spec
    assert (spec.labels, spec.fusion.rule, spec.english) == (("de", "fr"), "voting", None)


def test_an_added_accent_is_found_and_the_others_are_kept(data, tmp_path):
    """`open` was never trained on Arabic speakers, nor on any of this corpus."""
    added = first_rows(data, "train", "accent_archive", "arabic", 20)
    options = "--out", tmp_path / "m", "--recipe", "extend", "--base", "open", "--no-measure"
    result = streamd("train", write_manifest(tmp_path, added), *options, timeout=TRAINING_S)
    assert result.returncode == 0, result.stderr
    before, after = Classifier("open"), Classifier(tmp_path / "m")
    assert after.labels == (*before.labels, "arabic")
    assert not Model(tmp_path / "m").spec.terms.commercial_use

    def likeliest(classifier, accent):
        tested = first_rows(data, "test", "accent_archive", accent, 8)
        posteriors = [classifier.classify(row["path"], 12).posterior for row in tested]
        return [max(posterior, key=posterior.get) for posterior in posteriors]

    assert likeliest(after, "arabic").count("arabic") >= 5
    assert likeliest(after, HOME).count(HOME) >= likeliest(before, HOME).count(HOME)
