"""One contract for every store that the docs name."""

import os
import pickle
import signal
import subprocess
import sys
from uuid import uuid4

import pyarrow as pa
import pytest

from cape_spark.storage.cache import Cache
from cape_spark.storage.parquet import read_table, write_part
from tests.jobs import ROOT
from tests.storage.emulators import STORES, Emulator

ENCRYPTED = {"fs.s3a.encryption.algorithm": "SSE-KMS", "fs.s3a.encryption.key": "key-of-the-shop"}


@pytest.fixture(params=[*STORES, "encrypted-s3"])
def folder(request, emulator):
    store = emulator(request.param.removeprefix("encrypted-"))
    if request.param.startswith("encrypted-"):
        store = Emulator(store.uri, store.hadoop | ENCRYPTED)
    return store.open(f"{uuid4().hex} [1]%20é")


def names(folder):
    return [child.name for child in folder.children()]


def write(folder, *files):
    for file in files:
        (folder / file).write_text(file)


def test_listing_gives_files_and_folders_at_any_depth_but_nothing_of_a_folder_with_a_longer_name(folder):
    assert not folder.exists()
    assert names(folder) == []
    write(folder, "b", "a/deep/er/file", "a/file", "ab/file")
    assert names(folder) == ["a", "ab", "b"]
    assert names(folder / "a") == ["deep", "file"]
    assert [child.is_folder() for child in folder.children()] == [True, True, False]
    assert not (folder / "a/dee").exists()


def test_what_is_written_is_read_back_in_any_process(folder, tmp_path):
    large = os.urandom(11 << 20)  # S3 takes this in parts
    for content in (b"first", large, b""):
        with (folder / "file").writing() as stream:
            stream.write(content)
        assert pickle.loads(pickle.dumps(folder / "file")).read().to_pybytes() == content
    write_part(folder / "table/day=1", 0, pa.table({"id": [1, 2]}))
    assert read_table(folder / "table").to_pydict() == {"id": [1, 2], "day": [1, 1]}
    write(folder, "weights")
    assert (Cache("scope", str(tmp_path)).fetch(folder / "weights") / "weights").read_text() == "weights"


def test_a_file_keeps_its_old_content_while_it_is_written_and_if_that_fails(folder):
    def fail():
        with (folder / "file").writing() as stream:
            stream.write(b"new")
            assert (folder / "file").read().to_pybytes() == b"file"
            assert names(folder) == ["file"]
            raise KeyError

    write(folder, "file")
    with pytest.raises(KeyError):
        fail()
    assert (folder / "file").read().to_pybytes() == b"file"
    assert folder.store.names(folder.path) == {"file"}


# Dies with a stream open on the store for each file, and half of the content sent.
KILLED_WRITER = """
import os, pickle, signal, sys, threading
files = pickle.load(sys.stdin.buffer)
real, halfway = files[0].filesystem, threading.Barrier(len(files), lambda: os.kill(os.getpid(), signal.SIGKILL))

class Dying:
    def __getattr__(self, name):
        return getattr(real, name)

    def open_output_stream(self, *arguments, **options):
        stream = real.open_output_stream(*arguments, **options)
        stream.write(b"half")
        stream.flush()
        halfway.wait()

def write(file):
    with file.writing() as stream:
        stream.write(b"half and half")

type(files[0].store).filesystem = Dying()
for file in files:
    threading.Thread(target=write, args=[file]).start()
"""


@pytest.mark.parametrize("folder", STORES, indirect=True)
def test_a_killed_writer_leaves_the_old_file_or_none_and_tidying_clears_the_rest(folder):
    write(folder, "old")
    files = pickle.dumps([folder / "old", folder / "empty/new"])
    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER], input=files, cwd=ROOT, timeout=120)
    assert writer.returncode == -signal.SIGKILL
    assert (folder / "old").read().to_pybytes() == b"old"
    assert not (folder / "empty/new").exists()
    (folder / "empty").tidy()
    folder.tidy()
    assert folder.store.names(folder.path) == {"old"}


def test_deleting_takes_all_below_a_folder_and_nothing_beside_it(folder):
    write(folder, "a/file", "a/deep/er/file", "ab/file", "b", "c/file")
    for name in ("a", "a", "b", "never", "c/file"):
        (folder / name).delete()
        assert not (folder / name).exists()
    for name in ("ab", "c"):
        (folder / name).tidy()
    assert names(folder) == ["ab"]
    assert names(folder / "ab") == ["file"]
    folder.delete()
    assert not folder.exists()
