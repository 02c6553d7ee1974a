"""Vision-language models of four families, with tiny random weights and real processors."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests import helpers
from vqa.extract.extractors.frames import JpegRecipe, _compress_clips
from vqa.media.frames import Frames
from vqa.stores.features.store import Store

CORPUS = (
    "User: Assistant: Answer with a single word or a short phrase. What came first? What came "
    "last? red green blue yes it is no fine think of is it there? Frame at from the letter of"
)
RGB = dict(zip(helpers.COLOURS, 200 * np.eye(3, dtype=np.uint8), strict=True))
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
VISION = SIZES | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8}


def _template(image, video=""):
    """Return a chat template that writes these texts for a picture and for a video."""
    return (
        "<s>{% for message in messages %}{{ message['role'] | capitalize }}: "
        "{% for part in message['content'] %}"
        "{% if part['type'] == 'text' %}{{ part['text'] }}"
        f"{{% elif part['type'] == 'image' %}}{image}{{% else %}}{video}{{% endif %}}"
        "{% endfor %}<end>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
    )


def _tokenizer(**named_tokens):
    """Train a byte-level tokenizer, which can spell any text."""
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "<s>", "</s>", "<end>", *named_tokens.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pieces.train_from_iterator([CORPUS], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=named_tokens,
    )


def _text_config(tokenizer):
    marks = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return SIZES | marks | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 16}


def _saved(folder, config, processor):
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def smolvlm(folder):
    """It takes a video, and writes each frame's time into the prompt."""
    tokenizer = _tokenizer(
        image_token="<image>",
        fake_image_token="<fake_token_around_image>",
        global_image_token="<global-img>",
        end_of_utterance_token="<end_of_utterance>",
    )
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}
    processor = transformers.SmolVLMProcessor(
        image_processor=transformers.SmolVLMImageProcessor(**sizes),
        tokenizer=tokenizer,
        video_processor=transformers.SmolVLMVideoProcessor(**sizes),
        image_seq_len=4,
        chat_template=_template("<image>")
        .replace("<s>", "<|im_start|>")
        .replace("<end>", "<end_of_utterance>"),
    )
    config = transformers.SmolVLMConfig(
        text_config=_text_config(tokenizer) | {"model_type": "llama"},
        vision_config=VISION,
        scale_factor=2,
        image_token_id=tokenizer.image_token_id,
        pad_token_id=0,
    )
    return _saved(folder, config, processor)


def qwen3_vl(folder):
    """Its positions have three axes, and its first layer gets more visual features."""
    tokenizer = _tokenizer(
        image_token="<|image_pad|>",
        video_token="<|video_pad|>",
        vision_start_token="<|vision_start|>",
        vision_end_token="<|vision_end|>",
    )
    sizes = {"size": {"shortest_edge": 1024, "longest_edge": 16_384}, "patch_size": 8}
    image, video = (f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video"))
    processor = transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(**sizes),
        tokenizer=tokenizer,
        video_processor=transformers.Qwen3VLVideoProcessor(**sizes),
        chat_template=_template(image, video),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    config = transformers.Qwen3VLConfig(
        text_config=_text_config(tokenizer) | {"rope_parameters": rope},
        vision_config={
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "patch_size": 8,
            "out_hidden_size": 32,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [0],
            "initializer_range": 0.2,
        },
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
        vision_start_token_id=tokenizer.vision_start_token_id,
        vision_end_token_id=tokenizer.vision_end_token_id,
    )
    return _saved(folder, config, processor)


def llava(folder):
    """It takes only separate pictures."""
    tokenizer = _tokenizer(image_token="<image>")
    processor = transformers.LlavaProcessor(
        image_processor=transformers.SiglipImageProcessor(size={"height": 32, "width": 32}),
        tokenizer=tokenizer,
        patch_size=8,
        vision_feature_select_strategy="full",
        chat_template=_template("<image>\n"),
    )
    config = transformers.LlavaConfig(
        text_config=_text_config(tokenizer) | {"model_type": "llama"},
        vision_config=VISION | {"model_type": "siglip_vision_model"},
        image_token_index=tokenizer.image_token_id,
        vision_feature_select_strategy="full",
        vision_feature_layer=-1,
    )
    return _saved(folder, config, processor)


def gemma3(folder):
    """A picture's tokens attend to one another in both directions, so it cannot share a prefix."""
    tokenizer = _tokenizer(image_token="<soft>", boi_token="<boi>", eoi_token="<eoi>")
    processor = transformers.Gemma3Processor(
        image_processor=transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32}),
        tokenizer=tokenizer,
        image_seq_length=4,
        chat_template=_template("<boi>"),
    )
    config = transformers.Gemma3Config(
        text_config=_text_config(tokenizer) | {"layer_types": ["full_attention"] * 2},
        vision_config=VISION,
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
    )
    torch.manual_seed(0)
    model = transformers.Gemma3ForConditionalGeneration(config)
    # They start at zero, which would make every picture alike.
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def painted_frames(colours, seconds=None, interval=None):
    """Return stored frames that each have one colour. By default there is one a second."""
    pixels = np.stack([np.full((48, 64, 3), RGB[colour]) for colour in colours])
    seconds = np.arange(len(colours)) if seconds is None else seconds
    frames = Frames(pixels, np.array(seconds, float), interval or (0, len(colours)))
    return _compress_clips(JpegRecipe(), [frames])[0]


def write_toy_frames(path, videos):
    """Write a store with two frames for each of `helpers.toy_videos`."""
    store = Store.create(path)
    store.ensure_set("frames", JpegRecipe(frames=2).to_stored() | {"extractor": "frames"}, "frames")
    for name, (_, colours) in videos.items():
        source = {"path": f"{name}.mp4", "sha256": name, "stamp": [0, 0, 0]}
        provenance = {"source": source, "recipe": "toy", "precision": "fp32", "decoder": "none"}
        store.write("frames", name, painted_frames(colours), provenance)
    return store
