"""Small `transformers` audio models with random weights, saved with their feature extractors."""

import torch
import transformers

from tests.tiny_models import SIZES

_CONVOLUTIONS = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 16}


def _save(folder, config, feature_extractor):
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    feature_extractor.save_pretrained(folder)
    return folder


def whisper(folder):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        d_model=16,
        init_std=0.2,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
    )
    return _save(folder, config, transformers.WhisperFeatureExtractor())


def wav2vec2(folder):
    config = transformers.Wav2Vec2Config(**SIZES, **_CONVOLUTIONS)
    return _save(folder, config, transformers.Wav2Vec2FeatureExtractor())


def wavlm(folder):
    config = transformers.WavLMConfig(**SIZES, **_CONVOLUTIONS)
    return _save(folder, config, transformers.Wav2Vec2FeatureExtractor())


def ast(folder):
    config = transformers.ASTConfig(**SIZES, num_mel_bins=36)
    return _save(folder, config, transformers.ASTFeatureExtractor(num_mel_bins=36))
