"""Rounds against a level fill, and the advice against what happens, over long-tailed splits of J-HMDB by source."""

import json
import time
from collections import defaultdict

import numpy as np
from best import made_up
from embedded import Jhmdb, arguments, folders, summary

from gen2balance.data.groups import level
from gen2balance.report.advice import worth_making
from gen2balance.synthesis.rounds import round_size
from gen2balance.training.probe import fit_probe
from gen2balance.training.spending import Recognition, next_round


def asked_for(counts):
    return np.repeat(np.arange(len(counts)), counts)


def in_rounds(data, wordings, split, budget):
    """The clips that each class gets."""
    room, bought = data.lacking(split), np.zeros(len(data.classes), int)
    while bought.sum() < budget:
        clips = data.training_clips(split.train, split.added(bought), asked_for(bought))
        probe = fit_probe(clips, data.stored.layout, wordings, seed=0)
        order = next_round(probe, clips, Recognition.of(probe, clips), room - bought, round_size(budget, bought.sum()))
        if not order:
            break
        bought += np.bincount(order, minlength=len(bought))
    return bought


def evenly(data, split, budget):
    counts = np.bincount(data.labels[split.train], minlength=len(data.classes))
    return list(level(dict(enumerate(counts)), dict(enumerate(data.lacking(split))), budget).values())


def rounds(data, wordings, seeds):
    found = defaultdict(list)
    for split in map(data.split, seeds):

        def score(counts, split=split):
            return data.accuracy(data.fit(wordings, split.train, split.added(counts)), split.test)

        whole = data.lacking(split)
        full = score(whole)
        found["real"].append(score(0 * whole))
        found["full fill"].append(full)
        found["full fill, clips"].append(whole.sum())
        for name, budget in (("half", whole.sum() // 2), ("quarter", whole.sum() // 4)):
            bought = in_rounds(data, wordings, split, budget)
            got = score(bought)
            found[f"{name}, clips"].append(bought.sum())
            found[f"{name}, minus full"].append(got - full)
            found[f"{name}, minus level"].append(got - score(evenly(data, split, budget)))
    return {name: summary(values) for name, values in found.items()}


def wrong_pool(data, wordings, seeds):
    """A third of the classes get one another's clips, as if the generator had misread them."""
    found = defaultdict(list)
    for seed in seeds:
        split, classes = data.split(seed), len(data.classes)
        budget = data.lacking(split).sum() // 2
        bad = np.random.default_rng(seed).choice(classes, classes // 3, replace=False)
        found["their clips, clean"].append(in_rounds(data, wordings, split, budget)[bad].sum())
        spare = list(split.spare)
        for label, other in zip(bad, np.roll(bad, 1), strict=True):
            donors = np.setdiff1d(np.flatnonzero(data.labels[: data.real] == other), split.test)
            spare[label] = np.resize(np.concatenate([split.spare[other], donors]), len(split.spare[label]))
        wrong = type(split)(split.train, spare, split.test)
        bought = in_rounds(data, wordings, wrong, budget)
        found["their clips, swapped"].append(bought[bad].sum())
        filled = data.accuracy(data.fit(wordings, split.train, wrong.added(bought), asked_for(bought)), split.test)
        found["minus real"].append(filled - data.accuracy(data.fit(wordings, split.train), split.test))
    return {name: summary(values) for name, values in found.items()}


def recognition(data, wordings, train):
    clips = data.training_clips(train)
    probe = fit_probe(clips, data.stored.layout, wordings, seed=0)
    return probe, Recognition.of(probe, clips), np.bincount(clips.labels, minlength=clips.classes)


def advice(data, wordings, seeds):
    off, predicted, gained, advised = [], [], [], []
    for split in map(data.split, seeds):
        real, known, counts = recognition(data, wordings, split.train)
        filled = data.fit(wordings, split.train, data.added_to_fill(split))
        off.append(abs(100 * np.mean(known.accuracies()) - data.accuracy(real, split.test)))
        advised.append(sum(worth_making(known, counts.tolist(), data.lacking(split).tolist())))
        for label, gain in enumerate(known.gains(counts, data.lacking(split))):
            if len(own := split.test[data.labels[split.test] == label]):
                predicted.append(gain)
                gained.append(data.accuracy(filled, own) - data.accuracy(real, own))
    correlation = round(np.corrcoef(predicted, gained)[0, 1], 3)
    return {"points off": summary(off), "correlation by class": correlation, "clips advised": summary(advised)}


def easy_set(args):
    data, (train, _) = folders(args.data, "ucf10", ["train", "test"], args.cache)
    _, known, counts = recognition(data, data.wordings(), train)
    lacking = np.maximum(0, 24 - counts).tolist()
    return {"clips advised": sum(worth_making(known, counts.tolist(), lacking)), "of": sum(lacking)}


def scale():
    """15,000 real embeddings of 223 classes."""
    clips, layout, wordings = made_up(15_000, 15_000)
    started, used = time.monotonic(), time.process_time()
    counts = np.bincount(clips.labels)
    known = Recognition.of(fit_probe(clips, layout, wordings, seed=0), clips)
    worth_making(known, counts.tolist(), np.maximum(0, 330 - counts).tolist())
    return {"seconds": round(time.monotonic() - started), "core-seconds": round(time.process_time() - used)}


def main():
    parts = ["rounds", "wrong_pool", "advice", "easy_set", "scale"]
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--names", action="store_true", help="use the class names, and not the descriptions")
    args = parser.parse_args()
    data = Jhmdb(args.data, args.cache)
    given = data, data.wordings(None if args.names else data.descriptions), range(args.first, args.first + args.splits)
    runs = {part.__name__: lambda part=part: part(*given) for part in (rounds, wrong_pool, advice)}
    runs |= {"easy_set": lambda: easy_set(args), "scale": scale}
    for name in args.only:
        print(json.dumps({name: runs[name]()}, indent=1, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
