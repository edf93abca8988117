"""Libraries that are built on ONNX Runtime, each used as its README shows.

Each function loads one, and gives a call whose answer is texts and arrays.
"""

import functools
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Call = Callable[[], list[Any]]
ROOT = pathlib.Path(__file__).parents[2]
SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "An application links one small library, and ships a directory of plugins.",
    "Nothing is copied.",
    "Tensors stay on the device between regions, and only what the host reads comes back.",
]


def sound(seconds: int) -> NDArray[np.float32]:
    """At 16 kHz: a buzz with a vowel's formants, which is silent in every third second."""
    time = np.arange(16000 * seconds) / 16000
    phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(2 * np.pi * 1.3 * time)) / 16000
    first, second = 550 + 250 * np.sin(7 * time), 1500 + 500 * np.sin(11 * time)
    voice = np.zeros_like(time)
    for harmonic in range(1, 28):
        gain = sum(1 / (1 + ((120 * harmonic - peak) / 90) ** 2) for peak in (first, second, 2600))
        voice += gain * np.sin(harmonic * phase) / harmonic**0.5
    loudness = np.abs(np.sin(2 * np.pi * 2 * time)) * (time % 3 < 2)
    return np.asarray(0.2 * voice * loudness, np.float32)


def magika() -> Call:
    from magika import Magika

    detector = Magika()
    names = ["README.md", "CMakeLists.txt", "cli/main.cpp", "pyproject.toml", ".ci/run"]
    contents = [(ROOT / name).read_bytes() for name in names]

    def call() -> list[Any]:
        results = [detector.identify_bytes(content) for content in contents]
        return [*(str(one.output.label) for one in results), np.array([r.score for r in results])]

    return call


def rapidocr() -> Call:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    reader = RapidOCR()
    page = Image.new("RGB", (1100, 260), "white")
    ImageDraw.Draw(page).text((20, 20), "\n".join(SENTENCES), "black", ImageFont.load_default(26))

    def call() -> list[Any]:
        result = reader(np.array(page))
        return [*result.txts, np.array(result.scores)]

    return call


def silero_vad() -> Call:
    import torch
    from silero_vad import load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(sound(10))
    return lambda: [model.audio_forward(audio, 16000).numpy()]


def faster_whisper() -> Call:
    from faster_whisper.vad import get_vad_model

    model, audio = get_vad_model(), sound(32)
    return lambda: [np.asarray(model(audio))]


def piper() -> Call:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    fetch = functools.partial(hf_hub_download, "rhasspy/piper-voices")
    voice = PiperVoice.load(fetch(name), fetch(f"{name}.json"))
    # Its noise would differ from run to run.
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(SENTENCES[1], settings)]


def fastembed() -> Call:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name)
    return lambda: list(model.embed(SENTENCES * 4))


def optimum() -> Call:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokens = AutoTokenizer.from_pretrained(name)(SENTENCES * 4, padding=True, return_tensors="pt")
    model = ORTModelForFeatureExtraction.from_pretrained(
        name, subfolder="onnx", file_name="model.onnx", use_io_binding=True
    )
    return lambda: [model(**tokens).last_hidden_state.numpy()]


ALL = {
    load.__name__: load
    for load in (magika, rapidocr, silero_vad, faster_whisper, piper, fastembed, optimum)
}
