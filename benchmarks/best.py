"""The `best` table's rows against the peer, paired over long-tailed splits by source."""

import json
import time
from collections import defaultdict

import numpy as np
import peer
from embedded import Jhmdb, arguments, folders, summary

from gen2balance.evaluation.accuracy import calibration_error
from gen2balance.training import move
from gen2balance.training.probe import TrainingClips, fit_probe
from gen2balance.training.summaries import Layout, Wording


def against_peer(args):
    data = Jhmdb(args.data, args.cache)
    texts = {"descriptions": data.wordings(data.descriptions), "names": data.wordings()}
    found = defaultdict(list)
    for split in map(data.split, range(args.first, args.first + args.splits)):
        added, test = data.added_to_fill(split), split.test
        for row, train in (("real", [split.train]), ("filled", [split.train, added])):
            base = data.peer_accuracy(np.concatenate(train), test)
            found[f"peer, {row}"].append(base)
            for name, wordings in texts.items():
                probe = data.fit(wordings, *train)
                answers = data.probabilities(probe, test)
                right, sure = answers.argmax(1) == data.labels[test], answers.max(1) >= probe.threshold
                found[f"{name}, {row}"].append(data.accuracy(probe, test))
                found[f"{name}, {row}, minus peer"].append(data.accuracy(probe, test) - base)
                found[f"{name}, {row}, calibration error x 100"].append(100 * calibration_error(answers.max(1), right))
                found[f"{name}, {row}, % answered"].append(100 * sure.mean())
                found[f"{name}, {row}, % of those right"].append(100 * right[sure].mean())
        for name, wordings in texts.items():
            answers = data.probabilities(data.fit(wordings, []), test)
            error = calibration_error(answers.max(1), answers.argmax(1) == data.labels[test])
            found[f"{name}, zero-shot"].append(peer.accuracy(answers, data.labels[test]))
            found[f"{name}, zero-shot, calibration error x 100"].append(100 * error)
    return {name: summary(values) for name, values in sorted(found.items())}


def harm(args):
    """Differences in points: against a head with no text, and against `real` for the poor generator's clips."""
    data = Jhmdb(args.data, args.cache)
    described, rng = data.wordings(data.descriptions), np.random.default_rng(args.first)
    codes = data.wordings(names=[f"c{number:02d}" for number in range(len(data.classes))])
    its_classes = np.unique(data.labels[data.wan])
    found = defaultdict(list)
    for split in map(data.split, range(args.first, args.first + args.splits)):
        plain = data.accuracy(data.fit([], split.train), split.test)
        for name, wordings in (
            ("codes", codes),
            ("shuffled", data.wordings(names=list(rng.permutation(data.classes)))),
        ):
            found[name].append(data.accuracy(data.fit(wordings, split.train), split.test) - plain)
        theirs = split.test[np.isin(data.labels[split.test], its_classes)]
        for text, wordings in (("descriptions", described), ("names", data.wordings())):
            real, filled = data.fit(wordings, split.train), data.fit(wordings, split.train, data.wan)
            for name, test in (("wan, overall", split.test), ("wan, its classes", theirs)):
                found[f"{name}, {text}"].append(data.accuracy(filled, test) - data.accuracy(real, test))
    return {name: summary(values) for name, values in found.items()}


def described_only(args):
    """Three classes lose all their clips."""
    data = Jhmdb(args.data, args.cache)
    wordings, found = data.wordings(data.descriptions), defaultdict(list)
    for seed in range(args.first, args.first + args.splits):
        split, gone = data.split(seed), np.random.default_rng(seed).choice(len(data.classes), 3, replace=False)
        lost = np.isin(data.labels, gone)
        probes = {"real": data.fit(wordings, split.train[~lost[split.train]]), "zero-shot": data.fit(wordings, [])}
        for row, probe in probes.items():
            found[f"{row}, those classes"].append(data.accuracy(probe, split.test[lost[split.test]]))
            found[f"{row}, overall"].append(data.accuracy(probe, split.test))
    return {name: summary(values) for name, values in found.items()}


def ucf10(args):
    data, (train, test) = folders(args.data, "ucf10", ["train", "test"], args.cache)
    rows = {"zero-shot": [], "real": train}
    return {row: round(data.accuracy(data.fit(data.wordings(), clips), test), 2) for row, clips in rows.items()}


def no_real_clips(args):
    data, (made, real) = folders(args.data, "wan_k100", ["generated", "real"], args.cache)
    found = {}
    for name, added in (("names", []), ("names and one generated clip", made)):
        answers = data.probabilities(data.fit(data.wordings(), [], added), real)
        ranks = (answers >= answers[np.arange(len(real)), data.labels[real]][:, None]).sum(1)
        found[name] = {
            "mean reciprocal rank": round(np.mean(1 / ranks), 3),
            "top-1": round(100 * np.mean(ranks == 1), 1),
        }
    return found


def heads(args):
    data = Jhmdb(args.data, args.cache)
    found = defaultdict(list)
    for split in map(data.split, range(args.first, args.first + args.splits)):
        train, test = (data.stored.steps([data.examples[n] for n in rows]) for rows in (split.train, split.test))
        weights, _ = move.train(train, data.labels[split.train].tolist(), len(data.classes), seed=0)
        found["move"].append(peer.accuracy(move.probabilities(weights, test), data.labels[split.test]))
        found["ours, with no text"].append(data.accuracy(data.fit([], split.train), split.test))
    return {name: summary(values) for name, values in found.items()}


def made_up(clips, real, classes=223):
    """Random embeddings of the default encoders' sizes."""
    rng, layout = np.random.default_rng(0), Layout([768, 512, 1024], [1, 0.5, 0])
    shares = np.geomspace(100, 1, classes)
    labels = np.concatenate(
        [rng.choice(classes, real, p=shares / shares.sum()), rng.integers(classes, size=clips - real)]
    )
    centres = rng.standard_normal((classes, layout.size), np.float32)
    features = rng.standard_normal((clips, layout.size), np.float32)
    for label in range(classes):
        features[labels == label] += 0.06 * centres[label]
    features /= 30
    rows = np.arange(clips)
    columns = [layout.columns(encoder)[0] for encoder in (0, 1) for _ in range(3)]
    wordings = [
        Wording("name", own, centres[:, own] / 30 + rng.standard_normal(centres[:, own].shape, np.float32) / 30, 15)
        for own in columns
    ]
    return TrainingClips(features, labels, rows // 2, rows >= real, np.ones(clips), classes), layout, wordings


def scale(_):
    """140,000 embeddings, of which 15,000 are real."""
    inputs = made_up(140_000, 15_000)
    started, used = time.monotonic(), time.process_time()
    fit_probe(*inputs, seed=0)
    return {"seconds": round(time.monotonic() - started), "core-seconds": round(time.process_time() - used)}


def main():
    parts = {part.__name__: part for part in (against_peer, harm, described_only, ucf10, no_real_clips, heads, scale)}
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        print(json.dumps({name: parts[name](args)}, indent=1, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
