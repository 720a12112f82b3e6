"""Real ONNX files against ONNX Runtime. They are downloaded."""

import io
import sys
import wave

import frit.onnx
import numpy
import onnxruntime
import pytest
from onnx_support import assert_as_onnxruntime, integers, session_of

pytestmark = pytest.mark.models

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def sentences():
    for shape in [(1, 16), (3, 41), (2, 128)]:
        mask = numpy.ones(shape, "int64")
        mask[0, -5:] = 0
        yield {
            "input_ids": integers("int64", 1000, 20000, *shape),
            "attention_mask": mask,
            "token_type_ids": 1 - mask,
        }


def test_minilm():
    assert_as_onnxruntime(
        download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), *sentences(), tolerance=1e-4
    )


def test_minilm_as_onnxruntimes_optimiser_leaves_it(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)
    assert_as_onnxruntime(options.optimized_model_filepath, *sentences(), tolerance=1e-4)


def assert_within_its_own_rounding(path, feeds):
    """As near to ONNX Runtime as that is to itself, with and without its optimiser, give or take a factor."""
    sessions = [session_of(path), session_of(path, onnxruntime), onnxruntime.InferenceSession(path)]
    ours, theirs = 0, 0
    for feed in feeds:
        actual, plain, optimised = (session.run(None, feed)[0] for session in sessions)
        assert actual.shape == plain.shape
        ours, theirs = max(ours, abs(actual - plain).max()), max(theirs, abs(optimised - plain).max())
    print(f"{ours:.2g} from ONNX Runtime, which is {theirs:.2g} from itself")
    assert ours <= max(3 * theirs, 1e-4)


def test_quantized_minilm():
    assert_within_its_own_rounding(
        download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), sentences()
    )


def test_a_voice_without_noise():
    scales = numpy.float32([0, 1, 0])
    feeds = [
        {"input": integers("int64", 1, 60, 1, n), "input_lengths": numpy.int64([n]), "scales": scales}
        for n in (7, 24, 61)
    ]
    assert_within_its_own_rounding(download("rhasspy/piper-voices", VOICE), feeds)


def test_piper_speaks(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", frit.onnx)
    from piper import PiperVoice

    download("rhasspy/piper-voices", VOICE + ".json")
    voice = PiperVoice.load(download("rhasspy/piper-voices", VOICE))
    assert isinstance(voice.session, frit.onnx.InferenceSession)
    speech = io.BytesIO()
    with wave.open(speech, "wb") as file:
        voice.synthesize_wav("This sentence is spoken by compiled kernels.", file)
    samples = numpy.frombuffer(speech.getvalue()[44:], "int16") / 2**15
    assert 1.5 < len(samples) / voice.config.sample_rate < 5
    assert 0.03 < samples.std() < 0.4
