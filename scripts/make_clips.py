"""Synthesise the demo's clips with Piper's public-domain voices.

Usage: pip install piper-tts huggingface-hub && python scripts/make_clips.py
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

RATE = 16000
CLIPS = Path(__file__).parents[1] / "streamd" / "clips"
TEXT = (
    "Good morning. I would like to ask about the last train to the harbour on Saturday. "
    "My daughter can't get there before half past four, and we have rather a lot of bags."
)
VOICES = {
    "synthetic-american-man": "en/en_US/john/medium/en_US-john-medium",
    "synthetic-american-woman": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "synthetic-british-woman": "en/en_GB/cori/high/en_GB-cori-high",
}

for name, stem in VOICES.items():
    files = [hf_hub_download("rhasspy/piper-voices", stem + end) for end in (".onnx", ".onnx.json")]
    voice = PiperVoice.load(*files)
    pause = np.zeros(voice.config.sample_rate // 4, np.float32)
    parts = [np.r_[pause, sentence.audio_float_array] for sentence in voice.synthesize(TEXT)]
    samples = soxr.resample(0.7 * np.concatenate([*parts, pause]), voice.config.sample_rate, RATE)
    soundfile.write(CLIPS / f"{name}.opus", samples, RATE, "OPUS", format="OGG")
