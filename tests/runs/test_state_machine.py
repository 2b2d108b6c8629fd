"""Any order of nights, retries, overlaps, crashes, rollbacks, damage and pruning, against what readers may see."""

import json
import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from cape_spark import BusyError, CheckError, InputError
from cape_spark.storage.paths import StorePath
from tests.runs.nights import TABLES, Crash, Shop

BAD = {"short_lists": 90, "faulty_lists": {"hold an item twice": 1}}
picks = st.integers(0, 99)


class Nights(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.shop = Shop(Path(tempfile.mkdtemp()))
        self.out = self.shop.folder / "out"
        self.commands = []
        self.by_hand, self.rolled_back = set(), set()
        """Days."""
        self.finished = {}
        """The bytes of each finished run that no step has damaged."""
        self.excused = set()
        """What a step has damaged: the pointer may name it until the next command."""
        self.damaged = set()
        self.floor = 0
        """The day below which only damage or an operator may take readers."""

    def teardown(self):
        shutil.rmtree(self.shop.folder)

    @initialize(keep=st.integers(1, 2), named=st.booleans())
    def start(self, keep, named):
        self.shop.settings, self.named = {"output__keep_runs": keep}, named

    def command(self, is_bad=False, is_trial=False):
        day = len(self.commands) + 1
        given = {"day": day, "counts": BAD if is_bad else None, "output__publish": not is_trial}
        self.commands.append(given | ({"output__run_id": f"day-{day}"} if self.named else {}))
        return self.commands[-1]

    def run(self, command, **others):
        with suppress(CheckError):
            self.shop.night(**command, **others)
        if command["output__publish"]:
            self.excused.clear()

    def served_day(self):
        folder = json.loads((self.out / "latest.json").read_text()).get("recommendations")
        return folder and pq.read_table(self.out / folder)["day"][0].as_py()

    def finished_folders(self):
        return sorted(file.parent for file in self.out.glob("runs/*/run.json"))

    @rule(is_bad=st.booleans(), is_trial=st.booleans())
    def odd_night(self, is_bad, is_trial):
        self.run(self.command(is_bad, is_trial))

    @rule()
    def good_night(self):
        target = self.output_target()
        self.run(command := self.command())
        assert self.served_day() == command["day"], "nothing that came before may block a good night"
        assert target is None or target in self.shop.run_ids(), "the run to roll back to was pruned"

    def output_target(self):
        return self.shop.served() if not self.excused and self.shop.served() in self.finished else None

    @precondition(lambda self: self.commands)
    @rule(pick=picks)
    def retry(self, pick):
        self.run(self.commands[-1 - pick % len(self.commands)])

    @rule(at=st.integers(0, 24), is_bad=st.booleans(), leaves_empty=st.booleans())
    def killed_night(self, at, is_bad, leaves_empty):
        """It dies at any write or delete, and some stores then leave an empty file."""
        command, calls = self.command(is_bad), count()

        def dying(name):
            act = getattr(StorePath, name)

            def act_or_die(path):
                if "_leases" not in path.path and next(calls) >= at:
                    if name == "writing" and leaves_empty and not path.exists():
                        Path(path.path).parent.mkdir(parents=True, exist_ok=True)
                        Path(path.path).touch()
                        self.excused.add(path.name)
                    raise Crash
                return act(path)

            return patch.object(StorePath, name, act_or_die)

        with dying("writing"), dying("delete"), suppress(Crash):
            self.run(command)
        # Pruning may have been cut short.
        self.finished = {name: own for name, own in self.finished.items() if self.is_spared(name, own)}

    def is_spared(self, name, files):
        return self.bytes_of(self.out / "runs" / name) == files or name == self.shop.served()

    @rule(fails=st.booleans())
    def overlap(self, fails):
        slow, fast = self.command(), self.command()

        def overtake(_):
            with pytest.raises(BusyError):
                self.shop.night(**slow)
            self.run(fast)
            if fails:
                raise InputError("The log was changed.")

        with suppress(InputError):
            self.run(slow, meanwhile=overtake, checks__max_hours_back=48)  # so that only the order can stop it
        assert self.served_day() == fast["day"]

    @precondition(lambda self: self.finished)
    @rule(pick=picks)
    def publish_by_hand(self, pick):
        run_id = sorted(self.finished)[pick % len(self.finished)]
        before = not self.excused and (self.out / "latest.json").exists() and self.served_day()
        self.shop.publish(run_id)
        self.excused.clear()
        self.floor = self.served_day()
        assert self.shop.served() == run_id
        self.by_hand.add(self.floor)
        self.rolled_back = (self.rolled_back | {before}) - {self.floor}

    @rule()
    def roll_back_a_night_and_run_it_again(self):
        self.good_night()
        target = self.shop.served()
        self.good_night()
        self.note_finished_runs()
        self.publish_by_hand(sorted(self.finished).index(target))
        self.retry(0)
        assert self.shop.served() == target

    @precondition(lambda self: self.finished)
    @rule(pick=picks, how=st.sampled_from(["lose a part", "cut a part", "garble the record", "remove"]))
    def damage_a_run(self, pick, how):
        names = [*sorted(self.finished), *[self.shop.served()] * 3 * (self.shop.served() in self.finished)]
        folder = self.out / "runs" / names[pick % len(names)]
        part = folder / TABLES["refresh"][pick % 5] / "part-00000.parquet"
        {
            "lose a part": part.unlink,
            "cut a part": lambda: part.write_bytes(part.read_bytes()[:-9]),
            "garble the record": lambda: (folder / "run.json").write_text("{"),
            "remove": lambda: shutil.rmtree(folder),
        }[how]()
        self.finished[folder.name] = None
        self.excused.add(folder.name)
        self.floor = 0
        self.note_finished_runs()

    @precondition(lambda self: (self.out / "latest.json").exists())
    @rule(text=st.sampled_from(["", "[]", '{"recommendations": "runs/../../x/recommendations"}']))
    def damage_the_pointer(self, text):
        (self.out / "latest.json").write_text(text)
        self.excused.add("latest.json")

    @staticmethod
    def bytes_of(folder):
        return {file: file.read_bytes() for file in folder.rglob("*.*") if "_work" not in file.parts}

    def note_finished_runs(self):
        self.damaged |= {name for name, own in self.finished.items() if own is None}
        folders = {folder.name: folder for folder in self.finished_folders()}
        self.damaged &= {folder.name for folder in self.out.glob("runs/*")}
        whole = (run.record.run_id for run in self.shop.output.runs() if run.record.finished and run.is_whole())
        self.finished = {name: self.bytes_of(folders[name]) for name in whole if name not in self.damaged}

    @invariant()
    def finished_runs_never_change(self):
        for name, files in self.finished.items():
            assert self.bytes_of(self.out / "runs" / name) in (files, {})
        self.note_finished_runs()

    @invariant()
    def readers_see_a_whole_run_that_passed_or_was_chosen(self):
        if self.excused or not (self.out / "latest.json").exists():
            return
        for folder in json.loads((self.out / "latest.json").read_text()).values():
            (day,) = pq.read_table(self.out / folder)["day"].to_pylist()
            command = self.commands[day - 1]
            assert day in self.by_hand or (command["counts"] is None and command["output__publish"])
        if day := self.served_day():
            assert day >= self.floor, "an older night displaced a newer one"
            assert day not in self.rolled_back or not self.floor, "a rollback was undone"
            self.floor = self.floor and day if day in self.rolled_back else day


TestNights = Nights.TestCase
TestNights.settings = settings(max_examples=12, stateful_step_count=12)
