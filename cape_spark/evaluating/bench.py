"""The Spark stages of `evaluate`: for each held-out split, the tables that a night would have had, pools and ranks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from cape_spark.arrays import Ragged
from cape_spark.backbone.stage import ModelStage
from cape_spark.errors import InputError
from cape_spark.evaluating.methods import Method
from cape_spark.evaluating.outcomes import Variant
from cape_spark.evaluating.tasks import SplitResult, SplitTasks
from cape_spark.log.chunks import ChunkCounts, RequestPlan
from cape_spark.log.events import Events
from cape_spark.log.sampling import sample_sequences, sample_users
from cape_spark.log.shards import Role
from cape_spark.log.splits import Split
from cape_spark.ranking.inputs import Needs
from cape_spark.ranking.pooling import Recipe
from cape_spark.ranking.rankers.ranker import Learner
from cape_spark.ranking.sources import lightgcn
from cape_spark.ranking.tables import Tables, map_tables
from cape_spark.runs.audience import for_listed_users
from cape_spark.runs.job import Job
from cape_spark.runs.model import check_model, make_chunks, prepare_model
from cape_spark.spark.tasks import run_tasks, task_slots
from cape_spark.storage.bundles import write_bundle
from cape_spark.storage.paths import StorePath
from cape_spark.storage.receipts import unfinished
from cape_spark.tables.job import count_corpus, index_items


class _Night(NamedTuple):
    """What was counted before a split's first request."""

    stage: ModelStage
    tables: Callable[[], Tables]
    lightgcn: StorePath | None


class Bench:
    def __init__(self, job: Job, events: Events, split: Split, needs: Needs) -> None:
        self.job, self.events, self.split, self._needs = job, events, split, needs
        self.counts: dict[Role, ChunkCounts] = {}
        self._nights: dict[Split, _Night] = {}
        self._sample = sample_users(job.spark, events, job.settings.evaluate.users, job.settings.evaluate.seed)

    def make_pools(self, role: Role, recipes: Sequence[Recipe]) -> SplitTasks:
        job, name, counted = self.job, role.name.lower(), self.split.counted_for(role)
        if counted not in self._nights:
            with job.timed(f"{name}_tables"):
                self._nights[counted] = self._count(counted, f"{name}-")
        night = self._nights[counted]
        with job.timed(name):
            chunks = self._requests(role, night.stage)
            recipes, seed, requests = (
                list(dict.fromkeys(recipes)),
                job.settings.evaluate.seed,
                self.counts[role].requests,
            )
            tasks = SplitTasks(
                *night, seed, recipes, role is Role.TEST, chunks, requests, job.run.work / f"{name}-work"
            )
            night.stage.run(job.spark, f"Pooling the {name} split", tasks.make_pools, unfinished(chunks, tasks.pools))
        return tasks

    def fit(self, tasks: SplitTasks, learners: Mapping[str, Learner]) -> dict[str, str]:
        """The fitted file of each learner that had enough examples."""

        def fit_all() -> dict[str, str]:
            self._for_each_chunk("Describing candidates", partial(tasks.describe, learners), tasks)
            texts = run_tasks(self.job.spark, "Fitting", partial(tasks.fit, learners), list(learners))
            return {name: text for name, text in zip(learners, texts, strict=True) if text}

        with self.job.timed("fit"):
            return self.job.run.step("fitted", dict[str, str], fit_all) if learners else {}

    def measure(
        self,
        tasks: SplitTasks,
        methods: Mapping[str, Method],
        variants: Sequence[Variant],
        references: Sequence[Variant],
    ) -> SplitResult:
        name = "test" if tasks.is_test else "validation"
        with self.job.timed(f"{name}_ranking"):
            self._for_each_chunk(
                f"Ranking the {name} split", partial(tasks.measure, methods, variants, references), tasks
            )
            (result,) = run_tasks(self.job.spark, "Summing up", partial(tasks.sum_up, methods), [variants])
        seconds = {"pool_seconds": result.pool_seconds, "ranking_seconds": result.ranking_seconds}
        self.job.record.counts[name] |= {key: round(value, 3) for key, value in seconds.items()}
        return result

    def _for_each_chunk(self, title: str, work: Callable[[int], None], tasks: SplitTasks) -> None:
        """Chunks are sized for the model, and are too little work here for a task each."""
        run_tasks(self.job.spark, title, work, range(len(tasks.chunks)), 2 * task_slots(self.job.spark))

    def _count(self, counted: Split, prefix: str) -> _Night:
        job, folder = self.job, self.job.run.work / f"{prefix}counted"
        corpus = index_items(job, self.events, counted, folder, prefix)
        count_corpus(job, corpus, folder, prefix)
        stage, _ = prepare_model(job, corpus.items_folder, f"{prefix}catalog")
        if not self._nights:
            check_model(job, self.events, counted, stage)
        tables = partial(map_tables, folder, corpus.items.head_size, True, job.cache, True)
        return _Night(stage, tables, self._lightgcn(counted, stage, prefix) if Needs.LIGHTGCN in self._needs else None)

    def _requests(self, role: Role, stage: ModelStage) -> list[StorePath]:
        job, split, sample, name = self.job, self.split, self._sample, role.name.lower()
        plan = RequestPlan(stage.lookup, stage.recommend, split, role, lambda ids, _: sample.holds(ids), split.clock)
        if job.record.measures.segments:  # a user with no segment would get no list
            plan, _ = for_listed_users(job, plan, stage, f"{name}-users")
        about = self.events.counts.users if split.name == "last-two" else self.events.counts.events / 10
        size = stage.chunk_size(job.spark, int(about * sample.share))
        chunks, counts = make_chunks(job, name, self.events, plan, size, [job.run.work / f"{name}-work"])
        if not counts.requests:
            raise InputError(
                f"The split ({split.describe()}) leaves no {name} event that has a history. Choose another "
                "evaluate.split or other cut-offs, lower evaluate.refresh_hours, or raise evaluate.users if it is set."
            )
        self.counts[role] = counts
        job.record.counts[name] = {key: getattr(counts, key) for key in ("requests", "targets", "without_history")}
        return chunks

    def _lightgcn(self, counted: Split, stage: ModelStage, prefix: str) -> StorePath:
        job, file, seed = self.job, self.job.run.work / f"{prefix}lightgcn.arrow", self.job.settings.evaluate.seed

        def train(sequences: Ragged) -> int:
            write_bundle(file, lightgcn.train_lightgcn(sequences.owners, sequences.values, seed)._asdict())
            return len(sequences.values)

        def sample_and_train() -> int:
            sequences, _ = sample_sequences(job.spark, self.events, counted, stage.lookup, lightgcn.MOST_EVENTS, seed)
            return run_tasks(job.spark, "Training LightGCN", train, [sequences])[0]

        job.record.counts["lightgcn_events"] = job.run.step(f"{prefix}lightgcn", int, sample_and_train)
        return file
