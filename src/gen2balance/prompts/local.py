"""The writer that runs a video-language model on this machine.

Small models cannot be relied on for JSON, so it asks one short question at a time and starts each answer for them.
"""

import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from transformers import AutoModelForImageTextToText, AutoProcessor

from gen2balance import hardware, video
from gen2balance.names import phrase
from gen2balance.prompts.axes import Brief, guidance, phrases
from gen2balance.prompts.writer import BadReply, Profile, Usage

FRAMES = 4


class Local:
    repeats_itself = True

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.lock = threading.Lock()
        self.processor = AutoProcessor.from_pretrained(folder)
        device = hardware.best_device()
        dtype = torch.bfloat16 if hardware.uses_bf16("auto", device) else torch.float32
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype).to(device).eval()

    def _finish(self, question: str, opening: str, clips: Sequence[video.Frames] = ()) -> tuple[str, Usage]:
        """The sentence that the model makes of `opening`."""
        content = [*({"type": "video"} for _ in clips), {"type": "text", "text": question}]
        chat = [
            {"role": "user", "content": content},
            {"role": "assistant", "content": [{"type": "text", "text": opening}]},
        ]
        seen: dict[str, Any] = {}
        if clips:
            timing = {"total_num_frames": FRAMES, "fps": 1.0, "duration": FRAMES, "frames_indices": list(range(FRAMES))}
            seen = {"videos": [list(clips)], "video_metadata": [timing] * len(clips), "do_sample_frames": False}
        with self.lock, torch.inference_mode():
            text = self.processor.apply_chat_template(chat, continue_final_message=True, tokenize=False)
            inputs = self.processor(text=[text], return_tensors="pt", **seen).to(self.model.device, self.model.dtype)
            output = self.model.generate(
                **inputs, max_new_tokens=80, min_new_tokens=4, do_sample=True, temperature=0.7, top_p=0.9,
                stop_strings=["."], tokenizer=self.processor.tokenizer,
            )  # fmt: skip
            read = inputs["input_ids"].shape[1]
            rest = self.processor.decode(output[0, read:], skip_special_tokens=True)
        if not (match := re.match(r"[^.]*\w[^.]*\.", rest)):
            raise BadReply("the reply was empty or cut off")
        return " ".join((opening + match[0]).split()), Usage(self.name, read, output.shape[1] - read)

    def _sentence(self, question: str, opening: str, clips: Sequence[video.Frames] = ()) -> tuple[str, Usage]:
        try:
            return self._finish(question, opening, clips)
        except BadReply:
            return self._finish(question, opening, clips)

    def _total(self, answers: Sequence[tuple[str, Usage]]) -> Usage:
        return Usage(self.name, sum(u.input_tokens for _, u in answers), sum(u.output_tokens for _, u in answers))

    def profile(self, name: str, videos: Sequence[str], description: str = "") -> tuple[Profile, Usage]:
        action = phrase(name)
        clips = [video.spread(path, FRAMES, side=256) for path in videos]
        about = f"These clips show {action}. " if clips else ""
        about += f"It means: {description.rstrip('.')}. " if description else ""
        answers = [self._sentence(f"{about}What does a person do in {action}?", f"In {action}, a person", clips)]
        known = answers[0][0]
        answers.append(self._sentence(f"{known} What must a video of it show?", "The video must show"))
        answers.append(self._sentence(f"{known} Which other activity looks similar?", "It could be mistaken for"))
        try:
            profile = Profile(definition=known, must_see=[answers[1][0]], must_not_see=[answers[2][0]])
        except ValidationError:
            raise BadReply("the reply did not fit the schema") from None
        return profile, self._total(answers)

    def prompts(self, name: str, profile: Profile | None, briefs: Sequence[Brief]) -> tuple[list[str], Usage]:
        guide = f"{profile.definition} {' '.join(profile.must_see)} " if profile else ""
        question = f"{guide}Describe a video of {phrase(name)} in one sentence, and say how the person moves."
        answers = []
        for brief in briefs:
            asked = brief | {
                "action": f"{brief['people'] or 'a person'} doing {phrase(name)} {brief['setting']}".strip()
            }
            scene = phrases(asked, "{footage}", "{framing}", "{quality}", "{lighting}", "{background}")
            action = phrases(
                asked, "{action}", "{company}", "with {props}", "moves {intensity}" if brief["intensity"] else "moves"
            )
            told = guidance(brief, ["footage", "meaning", "unlike"])
            opening = ": ".join(filter(None, [scene, action])).capitalize()
            answers.append(self._sentence(f"{told} {question}".strip(), f"{opening} and"))
        return [text for text, _ in answers], self._total(answers)
