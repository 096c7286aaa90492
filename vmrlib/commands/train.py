"""Training one model on a user's own files: `vmrlib train`."""

from dataclasses import dataclass, replace
from pathlib import Path

from vmrlib.bias.audit import Audit, audit
from vmrlib.commands import limits
from vmrlib.commands.inputs import check_seed, note, summary
from vmrlib.data.annotations import Annotations
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import PathLike
from vmrlib.errors import VmrlibError
from vmrlib.evaluation import Evaluation, evaluate
from vmrlib.methods import METHODS, Method
from vmrlib.metrics import HEADLINE_METRICS, MIN_VIDEOS, interval
from vmrlib.models.base import Architecture
from vmrlib.runs import saved
from vmrlib.runs.devices import choose_device, feeder_for
from vmrlib.runs.folder import NewFolder
from vmrlib.runs.loading import Features, Paths, open_corpus, overlap_warnings, read_splits
from vmrlib.runs.memory import explaining_memory
from vmrlib.runs.profile import Profile, find_profile
from vmrlib.runs.protocols import WrongVideo
from vmrlib.runs.result import Result
from vmrlib.runs.run import Run, View
from vmrlib.runs.store import Store

MARGIN_METRICS = ("R1@0.5", "mIoU")


@dataclass(frozen=True, eq=False)
class Training:
    """Where the model was saved, and how it did on the validation split."""

    out: Path
    audit: Audit  # the model's scores, the blind baselines', and the margins between them
    wrong_video: Evaluation | None  # None if there is no other validation video to show
    caveats: list[str]

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """In per cent, by `model`, `wrong_video` or a blind baseline's name, then by metric."""
        rows = {"model": self.audit.model, "wrong_video": self.wrong_video, **self.audit.rivals}
        return {name: row.scores for name, row in rows.items() if row is not None}

    def __repr__(self) -> str:
        val, rivals = self.audit.test, self.audit.rivals
        lines = [
            f"Saved in {self.out}. Scores in per cent on {len(val):,} validation queries:",
            "",
            f"{'':<14}" + "".join(f"{metric:>8}" for metric in HEADLINE_METRICS),
        ]
        for name, scores in self.scores.items():
            lines.append(f"{name:<14}" + "".join(f"{scores[metric]:8.2f}" for metric in HEADLINE_METRICS))
        lines += ["", f"{', '.join(rivals)} are blind guesses: they see no video."]
        lines.append("Does the model beat a blind guess? Its lead over the best, with a paired 95% interval:")
        for metric in MARGIN_METRICS:
            name = self.audit.margins[metric]["baseline"]
            lines.append(self._lead(metric, name, rivals[name]))
        if self.wrong_video:
            lines.append("Does it use the video? Its lead over itself, when shown other videos' footage:")
            lines += [self._lead(metric, "wrong_video", self.wrong_video) for metric in MARGIN_METRICS]
        lines.append("These queries chose the epoch, so the model's row leans high: report a test split.")
        return "\n".join([*lines, *self.caveats])

    def _lead(self, metric: str, name: str, other: Evaluation) -> str:
        assert self.audit.model
        lead, videos = self.audit.model.per_query[metric] - other.per_query[metric], self.audit.test.source
        line = f"  {metric:<7}{lead.mean():+z.1f} over {name}"
        if len(set(videos)) < MIN_VIDEOS:
            return f"{line}: too few videos to tell"
        low, high = interval(lead, videos)
        verdict = "ahead" if low > 0 else "behind" if high < 0 else "not told apart"
        return f"{line} ({low:+z.1f} to {high:+z.1f}): {verdict}"


@explaining_memory("Lower --max-clips, or batch_size in a profile, or train on fewer videos.")
def train(
    train: PathLike | Annotations,
    val: PathLike | Annotations,
    features: Features,
    model: str | Architecture,
    out: PathLike,
    *,
    method: str | Method = "plain",
    glove: PathLike | None = None,
    query_features: Features | None = None,
    speech: Features | None = None,
    durations: Paths = (),
    centre: bool = True,
    profile: PathLike = "real",
    epochs: int | None = None,
    max_clips: int | None = None,
    seed: int = 0,
    device: str | None = None,
    check_lengths: bool = True,
) -> Training:
    """Train a model, choose its epoch on `val`, and save it in the new folder `out`.

    `profile` gives the schedule, and the size of a model that is given by name. `dea` first trains a plain
    base for `epochs`. `centre` takes each video's mean from its features. Repeating a killed call resumes it.
    A model of the `real` profile's size gets as many clips as its moments need, unless `max_clips` says.
    """
    folder = NewFolder(Path(out), saved.FILES)
    folder.check()
    check_seed(seed)
    if isinstance(method, str):
        if method not in METHODS:
            raise VmrlibError(f"There is no method {method!r}; choose from {', '.join(METHODS)}.")
        method = METHODS[method]()
    if glove and query_features:
        raise VmrlibError("Give --glove or --query-features, not both: query features replace the words.")
    settings = Profile.read(find_profile(profile))
    architecture = settings.architecture(model, "") if isinstance(model, str) else model
    defaults = Profile.read(find_profile("real"))
    is_default = isinstance(model, str) and architecture == defaults.architecture(model, "")
    schedule = settings.schedule(saved.name_of(type(architecture)), "")
    schedule = schedule if epochs is None else replace(schedule, epochs=epochs)
    store = Store(folder.scratch, 1, device)

    given = read_splits({"train": train, "val": val}, durations, by_id=bool(query_features))
    corpus, found = open_corpus(
        given,
        features,
        speech=speech,
        query_features=query_features,
        glove=glove,
        centre=centre,
        check_lengths=check_lengths,
    )
    feeder = feeder_for(corpus, choose_device(device))  # meets any other fault before anything is written
    if isinstance(model, str):
        architecture = settings.architecture(model, "", corpus.splits["train"])
    sized = limits.fitted(architecture, feeder) if is_default else architecture
    sized = sized if max_clips is None else limits.as_asked(sized, max_clips)
    if sized.max_clips != architecture.max_clips:
        schedule = limits.within_memory(schedule, sized, feeder.samples["train"])
        found.append(f"The model takes up to {sized.max_clips} clips, in batches of {schedule.batch_size}.")
    run = Run(corpus, sized, schedule, method.first_stage or method, seed)
    # A setting that cannot be saved should stop us before training.
    saved.describe(run.then(method, run.protocol) if method.first_stage else run)
    for name, split in given.items():
        note(summary(split, name))
    lost = [line for name in given for line in limits.losses(sized, feeder, name)]
    ceiling = limits.ceiling(sized, feeder.samples["val"])
    note("\n".join([*found, *lost, *ceiling]))

    with folder.filling(resumable=True) as scratch:
        if method.first_stage:
            run = settings.second_stage(_finished(run, store), method)
        result = _finished(run, store)
        training = _validated(result, folder.path, given["val"], ceiling)
        saved.write(result, scratch)
    return training


def _finished(run: Run, store: Store) -> Result:
    (folder,) = store.folders([run])
    done = len(folder.curve())
    if run.base is None and not folder.path.exists() and any(store.path.glob("*/run.json")):
        note("The unfinished run here had other settings, data or code, so training starts afresh.")
    title = f"{saved.name_of(type(run.model))}, {saved.name_of(type(run.method))}"
    note(f"Training {title}: {run.schedule.epochs} epochs" + (f", resuming after {done}." if done else "."))
    store.complete([(run, ())])
    best = max(folder.curve(), key=lambda row: row["val mIoU"])
    note(f"  Kept epoch {best['epoch']}, which had the best validation mIoU.")
    return Result(run, folder, store)


def _validated(result: Result, out: Path, given: Annotations, ceiling: list[str]) -> Training:
    train, val = result.run.corpus.splits.values()
    answers = Predictions(result.answers(View("val")).spans_s)
    control = None
    if len(set(val.source)) > 1:
        control = evaluate(val, Predictions(result.answers(View("val", WrongVideo())).spans_s))
    caveats = [*(ceiling if ceiling[1:] else ()), *overlap_warnings(result.run.corpus.splits)]
    if dropped := len(given) - len(val):
        caveats.append(f"`evaluate` also scores {dropped:,} with no moment in the video, as misses.")
    return Training(out, audit(train=train, test=val, predictions=answers), control, caveats)
