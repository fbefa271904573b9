"""The peer that the `best` table is measured against: what a capable user would write in an afternoon.

It is SigLIP 2 on four frames, with a class-balanced logistic regression added to the zero-shot scores.

    peer.py TRAIN TEST    # folders of class folders
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

from gen2balance.names import phrase

MODEL, FRAMES, SCALE, DECAY = "google/siglip2-base-patch16-224", 4, 100, 0.1


class Peer:
    def __init__(self):
        torch.set_num_threads(1)
        self.model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16, attn_implementation="eager")
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)

    @torch.no_grad()
    def clip(self, path):
        with av.open(str(path)) as file:
            frames = list(file.decode(video=0))
        chosen = ((np.arange(FRAMES) + 0.5) * len(frames) / FRAMES).astype(int)
        pixels = torch.from_numpy(np.stack([frames[i].to_ndarray(format="rgb24") for i in chosen])).permute(0, 3, 1, 2)
        pixels = F.interpolate(pixels / 127.5 - 1, (224, 224), mode="bilinear", antialias=True)
        vectors = self.model.vision_model(pixel_values=pixels.to(self.model.dtype)).pooler_output.float()
        return F.normalize(F.normalize(vectors, dim=-1).mean(0), dim=-1)

    def clips(self, paths):
        with ThreadPoolExecutor(2) as pool:
            return torch.stack(list(pool.map(self.clip, paths)))

    @torch.no_grad()
    def names(self, classes):
        vectors = []
        for words in map(phrase, classes):
            texts = [f"a video of {words}.", f"a person {words}.", words]
            tokens = self.tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
            vectors.append(F.normalize(self.model.text_model(**tokens).pooler_output.float(), dim=-1).mean(0))
        return F.normalize(torch.stack(vectors), dim=-1)


def probe(train, labels, names, test):
    """The test clips' logits."""
    centre = train.mean(0)
    spread, counts = (train - centre).norm(dim=1).mean(), labels.bincount(minlength=len(names)).float()
    weight = torch.zeros(train.shape[1], len(names), requires_grad=True)
    bias = torch.zeros(len(names), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def logits(x):
        return SCALE * x @ names.T + (x - centre) / spread @ weight + bias

    def loss():
        optimiser.zero_grad()
        each = F.cross_entropy(logits(train), labels, reduction="none") * counts.mean() / counts[labels]
        (total := each.sum() + DECAY / 2 * weight.square().sum()).backward()
        return total

    optimiser.step(loss)
    return logits(test).detach()


def accuracy(logits, labels):
    """Class-average, in percent."""
    labels = np.asarray(labels)
    right = np.asarray(logits).argmax(1) == labels
    return 100 * float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))


def main(train_folder, test_folder):
    started = time.monotonic()
    peer = Peer()
    classes = sorted(folder.name for folder in train_folder.iterdir())

    def read(folder):
        files = sorted(folder.glob("*/*"))
        return peer.clips(files), torch.tensor([classes.index(file.parent.name) for file in files])

    (train, labels), (test, truth), names = read(train_folder), read(test_folder), peer.names(classes)
    scores = {"zero_shot": accuracy(test @ names.T, truth), "probe": accuracy(probe(train, labels, names, test), truth)}
    print(json.dumps(scores | {"seconds": round(time.monotonic() - started)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
