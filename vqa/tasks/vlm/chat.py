"""Turning conversations and frames into tokens, with a model's own processor and chat template."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vqa.model.vlm.replies import Exchange
from vqa.stores.features.frames import StoredFrames
from vqa.tasks.vlm.prompts import Conversation

_MARKER = "Zebra"  # a word whose place shows where a template puts a message
_TICKS_PER_SECOND = 1000


class PrefixLayout(NamedTuple):
    """Where a video's prefix ends in the processor's output."""

    length: int  # in tokens, up to and including the last visual token
    lead: str  # the text from that token up to the user's first message


def _seconds_within_clip(frames: StoredFrames) -> np.ndarray:
    """Return the frames' times from the clip's start, as the model sees a span as a whole video."""
    start, _ = frames.interval
    return np.maximum(0, frames.seconds - start)


def _video_metadata(frames: StoredFrames) -> Any:
    """Describe the frames' real times. Without this, processors make times up.

    They compute times from frame numbers, so the numbers here count milliseconds.
    """
    from transformers.video_utils import VideoMetadata

    start, end = frames.interval
    ticks = (_seconds_within_clip(frames) * _TICKS_PER_SECOND).round().astype(int)
    return VideoMetadata(
        total_num_frames=max(1, round((end - start) * _TICKS_PER_SECOND)),
        fps=_TICKS_PER_SECOND,
        duration=float(end - start),
        frames_indices=ticks.tolist(),
    )


class Chat:
    """One model's processor. Wherever `frames` is None, the conversation has no video."""

    def __init__(self, processor: Any, config: Any, stop_tokens: Sequence[int]) -> None:
        """`config` is the model's, and `stop_tokens` are those of its generation config."""
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.visual_tokens = {
            getattr(config, name, None) for name in ("image_token_id", "video_token_id")
        } - {None}
        self._control_text = self._control_text_pattern()
        self.takes_video = self._template_takes_video()
        self.reply_lead, self.end_token = self._find_reply_format()
        self.stop_tokens = {self.end_token, *stop_tokens, self.tokenizer.eos_token_id} - {None}

    def _control_text_pattern(self) -> re.Pattern[str]:
        """Return a pattern for the texts that the processor reads as control tokens."""
        added = self.tokenizer.added_tokens_decoder.values()
        texts = {token.content for token in added if token.special}
        texts |= {getattr(self.processor, name, None) for name in ("image_token", "video_token")}
        return re.compile("|".join(re.escape(str(text)) for text in texts if text) or "(?!)")

    def _as_plain_text(self, text: str) -> str:
        """Break up any control token in a user's text with a space, so that it stays text."""
        return self._control_text.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def _template_takes_video(self) -> bool:
        """Return whether the model takes frames as one video, and not as separate pictures."""
        video_token = getattr(self.processor, "video_token", None)
        if getattr(self.processor, "video_processor", None) is None or video_token is None:
            return False
        return str(video_token) in self._render([_MARKER], media=[{"type": "video"}])

    def _find_reply_format(self) -> tuple[str, int]:
        """Return the text that the template puts before a reply, and the token that ends one."""
        prompt = self._render(["?"], media=[])
        with_reply = self._render(["?", _MARKER], media=[], add_generation_prompt=False)
        before, _, after = with_reply.partition(_MARKER)
        lead = before.removeprefix(prompt) if before.startswith(prompt) else ""
        for token in self._tokenize(after):
            if token in self.tokenizer.added_tokens_decoder:
                return lead, token
        return lead, self.tokenizer.eos_token_id

    def _media(self, frames: StoredFrames | None) -> list[dict[str, str]]:
        """Return the parts of the first message that stand for the frames."""
        if frames is None:
            return []
        if self.takes_video:
            return [{"type": "video"}]
        parts = []
        for seconds in _seconds_within_clip(frames):
            parts += [{"type": "text", "text": f"Frame at {seconds:.1f} s:"}, {"type": "image"}]
        return parts

    def _render(
        self,
        messages: Sequence[str],
        media: list[dict[str, str]],
        *,
        add_generation_prompt: bool = True,
    ) -> str:
        """Apply the chat template to messages, which are the user's and the assistant's in turn."""
        chat = []
        for number, message in enumerate(messages):
            text = {"type": "text", "text": self._as_plain_text(message)}
            role = "assistant" if number % 2 else "user"
            chat.append({"role": role, "content": [*media, text] if number == 0 else [text]})
        return self.processor.apply_chat_template(
            chat, add_generation_prompt=add_generation_prompt, tokenize=False
        )

    def _tokenize(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def model_inputs(self, messages: Sequence[str], frames: StoredFrames | None) -> dict[str, Any]:
        """Run the processor on a whole prompt and its frames, as a plain script would."""
        text = self._render(messages, self._media(frames))
        arguments: dict[str, Any] = {}
        if frames is not None and self.takes_video:
            arguments = {
                "videos": [frames.pixels],
                "video_metadata": [_video_metadata(frames)],
                "do_sample_frames": False,
            }
        elif frames is not None:
            arguments = {"images": [list(frames.pixels)]}
        start_token = self.tokenizer.bos_token
        if start_token and text.startswith(start_token):  # It must not be added a second time.
            arguments["add_special_tokens"] = False
        return dict(self.processor(text=[text], return_tensors="pt", **arguments))

    def prefix_inputs(self, frames: StoredFrames) -> tuple[dict[str, Any], PrefixLayout]:
        """Run the processor on the frames and a stand-in question, and find the prefix's end."""
        inputs = self.model_inputs([_MARKER], frames)
        tokens = inputs["input_ids"][0].tolist()
        visual_rows = [row for row, token in enumerate(tokens) if token in self.visual_tokens]
        if not visual_rows:
            raise ValueError("its prompts have no visual tokens")
        last_row = visual_rows[-1]
        rest = self.tokenizer.decode(tokens[last_row:], clean_up_tokenization_spaces=False)
        lead, marker, _ = rest.partition(_MARKER)
        if not marker:
            raise ValueError("its chat template puts the frames after the question")
        return inputs, PrefixLayout(length=last_row + 1, lead=lead)

    def exchanges_after_prefix(
        self, conversations: Sequence[Conversation], frames: StoredFrames | None, lead: str
    ) -> list[Exchange]:
        """Tokenize what follows the prefix in each conversation, without processing the frames.

        `lead` is from the prefix's layout. Without frames there is no prefix, so all follows it.
        """
        media = self._media(frames)
        first_message_start = self._render([_MARKER], media).index(_MARKER)
        exchanges = []
        for conversation in conversations:
            if frames is None:
                prompt = self.model_inputs(conversation.messages, None)["input_ids"][0].tolist()
            else:
                text = lead + self._render(conversation.messages, media)[first_message_start:]
                prompt = self._tokenize(text)[1:]  # The lead begins with the prefix's last token.
            exchanges.append(Exchange(prompt, self.reply_tokens(conversation.reply)))
        return exchanges

    def reply_tokens(self, reply: str | None) -> list[int]:
        """Return the tokens that the model would write for this reply, with the one that ends it.

        They are not taken from the template's assistant mask, which may be empty beside frames.
        """
        if reply is None:
            return []
        text = self.reply_lead + self._as_plain_text(reply)
        # Some tokenizers put a space before a whole text, so the reply is read after a prompt.
        prompt = self._render(["?"], media=[])
        prompt_tokens = self._tokenize(prompt)
        tokens = self._tokenize(prompt + text)
        if tokens[: len(prompt_tokens)] != prompt_tokens:  # The two have merged at their joint.
            return [*self._tokenize(text), self.end_token]
        return [*tokens[len(prompt_tokens) :], self.end_token]

    def reply_text(self, tokens: Sequence[int]) -> str:
        """Decode a generated reply, without the token that ended it."""
        spoken = [token for token in tokens if token not in self.stop_tokens]
        return self.tokenizer.decode(spoken, skip_special_tokens=True).strip()
