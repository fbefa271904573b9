"""Rows and columns in words, for a reader who has not read the paper."""

from collections.abc import Iterable

from gen2balance.report.specs import RowSpec

METHODS = {
    "zero-shot": "Class names alone, with no training",
    "probe": "Frozen encoders, real clips",
    "probe-filled": "Frozen encoders, real and added clips",
    "move": "Frozen encoders with the MOVE head, real clips",
    "ce": "Real clips, plain training",
    "ce-full": "The full data set, before classes were made rare",
    "ce-filled": "Real and added clips, plain training",
    "filled-prior": "Real and added clips, balanced by the filled class sizes",
    "filled-prior-stage2": "Real and added clips, balanced by the filled class sizes, then real clips alone",
    "real-prior": "Real and added clips, balanced by the real class sizes",
    "real-prior-long": "Real and added clips, balanced by the real class sizes, trained longer",
    "gen2balance": "Gen2Balance: real and added clips, then real clips alone",
    "repeated": "Real clips repeated to fill each class",
    "bsce": "Real clips, balanced by class size",
    "crt": "Real clips, then the last layer retrained on equal classes",
    "logit-adjustment": "Real clips, with answers corrected for class size",
    "livt": "Real clips, with LiVT's balanced binary loss",
    "lmr": "Real clips, then rare clips rebuilt from common ones (LMR)",
    "ewb-fdr": "Real clips, with a fixed last layer and a penalty on features",
    "sariyildiz": "Added clips, then the last layer on real clips",
    "li": "Added clips with softened labels, then real clips",
    "synaug": "Real and added clips mixed together (SYNAuG)",
    "gen2balance-lmr": "Gen2Balance, then LMR",
}
COLUMNS = {
    "row": ("Row", "the model's name in commands and under results/"),
    "avg": ("Accuracy, %", "the share of a class's test clips that are named rightly, averaged over the classes"),
    "few": ("Rarest classes", "accuracy on the classes with the fewest real clips, called few-shot or `few`"),
    "tail": ("Middle classes", "accuracy on the classes between the rarest and the commonest, called `tail`"),
    "head": ("Commonest classes", "accuracy on the classes with the most real clips, called `head`"),
    "focus": ("Studied classes", "accuracy on the classes whose clips this table varies"),
    "gain": ("Gain", "points of accuracy over the row named above, with the range in which the truth should lie"),
    "calibration_error": ("Calibration error", "how far its confidence is from its accuracy, where 0 is best"),
    "clips": ("Clips made", "the clips made for this row, with any that training left out"),
    "gpu_hours": ("GPU hours", "the time that generating them took"),
    "B": ("B", "the size that the fill brings each class up to, by adding clips"),
    "budget": ("Budget", "the most clips to make"),
    "data": ("Data", "real clips alone, or filled with added ones"),
    "loss": ("Loss", "CE is plain cross-entropy, and BS is Balanced Softmax, which makes up for class sizes"),
    "prior": ("Prior", "the class sizes that the loss makes up for"),
    "epochs": ("Epochs", "passes over the clips, in each stage"),
}
_FAMILIES = {
    "published_": "the paper's figure, which was not measured here",
    "fvd": "how unlike real clips the added ones are, where less is better and the floor is that of real clips",
    "frechet_": "how unlike real clips the added ones are, where less is better and the floor is that of real clips",
    "viclip": "how well the added clips match their class names",
    "alignment_": "how well the added clips match their class names",
}
MODES = {
    "frozen": "A frozen encoder is a pretrained network used as it is, with only a small classifier fitted on top.",
    "cached": "The last block of a pretrained network was trained, from stored views of each clip (cached mode).",
    "exact": "The last block of a pretrained network was trained, from new views at every step (exact mode).",
}
_IN_CAPTIONS = [
    ("Seed", "one run of training, with its own random draws"),
    ("Source", "a video from which clips were cut"),
]
GROUPS = {"few": "rarest", "tail": "middle", "head": "commonest"}


def row_title(row: RowSpec) -> str:
    return METHODS.get(row.method, f"Your method {row.method}")


def heading(column: str) -> str:
    return COLUMNS[column][0] if column in COLUMNS else column


def legend(columns: Iterable[str]) -> list[tuple[str, str]]:
    """Each heading with its meaning. The rest are the user's own settings and groups."""
    terms = [COLUMNS[column] for column in columns if column in COLUMNS]
    for start, meaning in _FAMILIES.items():
        if named := [column for column in columns if column.startswith(start)]:
            terms.append((", ".join(named), meaning))
    return terms + _IN_CAPTIONS
