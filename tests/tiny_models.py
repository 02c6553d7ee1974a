"""Small `transformers` models with random weights, saved as the hub keeps real ones."""

import torch
import transformers
from tokenizers import Tokenizer, processors

from tests.helpers import write_tokenizer

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
TEXT = SIZES | {
    "vocab_size": 80,
    "max_position_embeddings": 32,
    "bos_token_id": 2,
    "eos_token_id": 3,
    "pad_token_id": 0,
}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}


def _saved(folder, model, *parts):
    for part in (model, *parts):
        part.save_pretrained(folder)
    return folder


def _tokenizer(folder, template="[CLS] $A [SEP]", words=()):
    pieces = Tokenizer.from_file(str(write_tokenizer(folder, words) / "tokenizer.json"))
    pieces.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    marks = {"pad_token": "[PAD]", "unk_token": "[UNK]", "eos_token": "[SEP]"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, **marks)


def siglip(folder):
    torch.manual_seed(0)
    config = transformers.SiglipConfig(text_config=TEXT, vision_config=VISION)
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    return _saved(folder, transformers.SiglipModel(config), processor, _tokenizer(folder))


def clip(folder):
    config = transformers.CLIPConfig(text_config=TEXT, vision_config=VISION, projection_dim=12)
    processor = transformers.CLIPImageProcessor(**CROPPED)
    return _saved(folder, transformers.CLIPModel(config), processor, _tokenizer(folder))


def dinov2(folder):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**VISION))
    return _saved(folder, model, transformers.BitImageProcessor(**CROPPED))


def bert(folder):
    torch.manual_seed(0)
    config = transformers.BertConfig(**SIZES, vocab_size=80, initializer_range=0.2)
    return _saved(folder, transformers.BertModel(config), _tokenizer(folder))


def t5(folder, more_words=()):
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    marks = {"decoder_start_token_id": 0, "eos_token_id": 3, "pad_token_id": 0}
    config = transformers.T5Config(vocab_size=80 + len(more_words), **sizes, **marks)
    words = "think", "of", "fine", "is", "it", "there", "yes", "no", ":", "question"
    tokenizer = _tokenizer(folder, "$A [SEP]", (*words, *more_words))
    return _saved(folder, transformers.T5ForConditionalGeneration(config), tokenizer)
