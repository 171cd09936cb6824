"""The folds of a run, and all else that its models share."""

from dataclasses import dataclass
from functools import cached_property

from cvkit.common.notes import note
from cvkit.contract.folds import Folds
from cvkit.fitting.training import Setting
from cvkit.models.claimed import Subject
from cvkit.running.options import Options
from cvkit.splitting import columns, partitions
from cvkit.splitting.given import given_folds


@dataclass(frozen=True, eq=False)
class Plan:
    """The splits of each repeat, with the seed that drew them, if any did."""

    repeats: tuple[Folds, ...]
    seeds: tuple[partitions.Seed | None, ...]
    setting: Setting
    scheme: str

    @classmethod
    def of(cls, subject: Subject, options: Options, reserved: tuple[str, ...]) -> "Plan":
        clusters = None
        if options.clusters is not None:
            clusters = columns.groups(options.clusters, "clusters", subject)
        strata = columns.strata(options.stratify, subject)
        seed = partitions.settle_seed(options.seed)
        setting = Setting(
            clusters=clusters,
            strata=strata,
            weights=columns.score_weights(options.weights, subject),
            method=options.method,
            new_groups=options.new_groups,
            entropy=partitions.entropy(seed),
            response=options.response,
            reserved=reserved,
        )
        reported = seed if options.select is not None or options.interval == "nested" else None

        if options.folds is not None:
            folds = given_folds(options.folds, subject, clusters)
            if not folds.is_partition:
                note(
                    "The splits do not partition the rows. Each was trained as given, and "
                    "there is no bias adjustment or interval."
                )
            return cls((folds,), (reported,), setting, f"{len(folds):,} given splits")

        k = partitions.fold_count(options.k, subject.n, clusters)
        if k == (subject.n if clusters is None else len(clusters.labels)):
            scheme = "leave one out" if clusters is None else "leave one cluster out"
            if options.reps > 1:
                raise ValueError(
                    f"reps={options.reps} would repeat the same folds, because {scheme} involves "
                    "no chance. Drop reps=, or give a smaller k."
                )
            return cls(
                (partitions.leave_each_out(subject.n, clusters),), (reported,), setting, scheme
            )

        drawn = partitions.repeated_partitions(subject.n, k, clusters, strata, seed, options.reps)
        repeats, seeds = zip(*drawn, strict=True)
        scheme = f"{k} {'stratified ' * (strata is not None)}folds{' of clusters' * bool(clusters)}"
        return cls(repeats, seeds, setting, scheme)

    @cached_property
    def folds(self) -> Folds:
        """The splits of all repeats."""
        return Folds.of_repeats(self.repeats)

    def splits(self, repeat: int) -> slice:
        """Where one repeat's splits are in `folds`."""
        count = len(self.repeats[0])
        return slice(repeat * count, (repeat + 1) * count)
