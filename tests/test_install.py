"""The package as users get it: outside the checkout, and without torch."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from urllib.request import urlopen

import pytest
from support import CLIPS, ROOT, Daemon, assert_refused

ALONE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=ALONE, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(program, tmp_path):
    """A git repository with the working tree's files, committed or not."""
    git, copy = program("git"), tmp_path / "source"
    shutil.copytree(
        ROOT,
        copy,
        ignore=shutil.ignore_patterns(".*", "build", "dist", "__pycache__", "node_modules"),
    )
    identity = (
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    for command in (
        ["init"],
        ["config", "core.compression", "0"],
        ["add", "."],
        [*identity, "commit", "-m", "Copy"],
    ):
        run(git, *command, cwd=copy)
    return copy


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_and_classify_work_when_installed(classifier, source, tmp_path, origin):
    uv = sys.executable, "-m", "uv"
    requirement = f"accent-streamd @ git+{source.as_uri()}"
    if origin == "wheel":
        run(*uv, "build", "--out-dir", tmp_path, source)  # By way of an sdist.
        (requirement,) = tmp_path.glob("*.whl")
        tops = {name.split("/")[0] for name in zipfile.ZipFile(requirement).namelist()}
        assert {top for top in tops if not top.endswith(".dist-info")} == {"streamd"}
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(*uv, "pip", "install", "--python", tmp_path / "env", requirement)
    shutil.rmtree(source)
    assert not list((tmp_path / "env").glob("lib/*/site-packages/torch"))

    program, expected = (
        tmp_path / "env/bin/streamd",
        [classifier.classify(clip).accent for clip in CLIPS],
    )
    if origin == "git":  # pip builds the same wheel from either, so the rest is tested once.
        script = "from streamd.inference.model import *; print(Model('default').folder)"
        assert str(tmp_path / "env") in run(tmp_path / "env/bin/python", "-c", script, cwd=tmp_path)
        assert "classify" in run(program, "--help", cwd=tmp_path)
        return
    lines = run(program, "classify", "--json", *CLIPS, cwd=tmp_path).splitlines()
    assert [json.loads(line)["accent"] for line in lines] == expected
    shown = run(program, "demo", cwd=tmp_path)
    for clip, accent in zip(CLIPS, expected, strict=True):
        assert f"{clip.stem}: {accent or 'unknown'} (" in shown
    daemon = Daemon("--http", "127.0.0.1:0", command=(program, "run"), cwd=tmp_path, env=ALONE)
    with closing(daemon):
        url = f"http://{daemon.wait_until_ready().places['http']}/"
        for name in "", "page/main.js", "openapi.json":
            with urlopen(url + name) as response:
                assert response.read()
    training = [program, "train", "m.csv", "--out", "m"]
    result = subprocess.run(training, capture_output=True, text=True, cwd=tmp_path, env=ALONE)
    assert_refused(result, 'the "train" extra')
