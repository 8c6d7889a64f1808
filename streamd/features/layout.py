"""Where a frame lies in the audio, and what its columns hold."""

RATES = (8000, 16000)
FRAME_RATE = 100
WINDOW_S = 0.025
# Frame i is centred on sample i * hop, and reads this far on either side. The pitch tracker looks
# ahead, which is why the right side is longer.
BEFORE_S = 0.016
AFTER_S = 0.056

MFCCS = 13
MEL_BANDS = 40

ENERGY_DB = 0
LEVEL_DB = 1  # Energy relative to the stream's recent peak: the same at any gain.
F0_HZ = 2
VOICING = 3  # The strongest correlation, 0 to 1, where the pitch tracker is looking: 30 ms ahead.
F1_HZ = 4  # F2 and F3 follow.
MFCC = 7
LOG_MEL = MFCC + MFCCS
ZERO_CROSSINGS = LOG_MEL + MEL_BANDS  # In the window.
COLUMNS = 64  # Padded to whole vectors.
