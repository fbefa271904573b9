"""Every method, as a list of stages. docs/reproducing.md says which choices are the paper's and which are ours."""

from gen2balance.config import Method, Stage, Train

_CE = Stage()
_MIXED = Stage(data="filled", loss="balanced_softmax")
_MIXED_SEEN = Stage(data="filled", loss="balanced_softmax", prior="seen")
_REAL_ONLY = Stage(loss="balanced_softmax", schedule="stage2")
_LMR = Stage(sampler="balanced", head="reset", mix="lmr", schedule="stage2")

METHODS = {
    "ce": Method(stages=[_CE]),
    "ce-full": Method(stages=[Stage(data="full")]),
    "ce-filled": Method(stages=[Stage(data="filled")]),
    "filled-prior": Method(stages=[_MIXED_SEEN]),
    "filled-prior-stage2": Method(stages=[_MIXED_SEEN, _REAL_ONLY]),
    "real-prior": Method(stages=[_MIXED]),
    "real-prior-long": Method(stages=[_MIXED.model_copy(update={"schedule": "both"})]),
    "gen2balance": Method(stages=[_MIXED, _REAL_ONLY]),
    "repeated": Method(stages=[Stage(data="repeated", loss="balanced_softmax"), _REAL_ONLY]),
    "bsce": Method(stages=[Stage(loss="balanced_softmax")]),
    "crt": Method(stages=[_CE, Stage(sampler="balanced", layers="head", head="reset", epochs=10, warmup_epochs=1)]),
    "logit-adjustment": Method(stages=[_CE], adjust="additive"),
    "livt": Method(stages=[Stage(loss="livt", smoothing=0.1)]),
    "lmr": Method(stages=[_CE, _LMR]),
    "ewb-fdr": Method(stages=[Stage(head="etf", feature_penalty=0.01)], adjust="multiplicative", tau=0.65),
    "sariyildiz": Method(stages=[Stage(data="generated"), Stage(layers="head", head="reset", schedule="probe")]),
    "li": Method(stages=[Stage(data="generated", doubt=0.3), Stage(schedule="stage2")]),
    "synaug": Method(
        stages=[
            Stage(data="filled", mix="synaug"),
            Stage(sampler="balanced", layers="head", schedule="stage2"),
        ]
    ),
    "gen2balance-lmr": Method(stages=[_MIXED, _REAL_ONLY, _LMR.model_copy(update={"head": "keep"})]),
}


def scheduled(stage: Stage, train: Train) -> Stage:
    """The stage with every number that it leaves to the settings filled in."""
    one, two = train.epochs_by_stage()
    epochs, lr = {
        "stage1": (one, train.lr),
        "stage2": (two, train.stage2_lr),
        "both": (one + two, train.lr),
        "probe": (two, train.lr),
    }[stage.schedule]
    defaults = {"epochs": epochs, "lr": lr, "warmup_epochs": train.warmup_epochs, "smoothing": train.label_smoothing}
    return Stage.model_validate(defaults | stage.model_dump(exclude_none=True, exclude={"schedule"}))
