import os
import signal
import subprocess
import sys

import anndata
import h5py
import numpy as np
import pytest

from svmatac._base.atomic import write_atomically
from svmatac._base.files import ownership
from svmatac._base.files.ownership import configure_outputs
from svmatac._model.file import write_model_file

RELEASED_TABLE = (
    "barcode,svmatac_label,svmatac_best,svmatac_confidence,svmatac_novelty,svmatac_quality\n"
    "a,B,B,0.9,0.1,ok\nb,unknown,T,0.6,0.8,ok\n"
)


def write_text(path, text="output", **options):
    with write_atomically(path, **options) as temporary_path:
        temporary_path.write_text(text)


def assert_preserved(path, message):
    content = path.read_bytes()
    with pytest.raises(FileExistsError, match=f"{message}.*overwrite=True"):
        write_text(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "barcode,cell_type\na,B\n"),
        ("corrected.csv", RELEASED_TABLE.replace("a,B,B", "a,NK,B")),
        ("extended.csv", RELEASED_TABLE.replace("quality\n", "quality,note\n").replace("ok\n", "ok,checked\n")),
        ("fragments.tsv", "# id=a\nchr1\t5\t9\tAAAC-1\n"),
        ("index.html", "<html></html>"),
        ("settings.json", '{"verdict": "good"}'),
        ("figure.png", "image"),
    ],
)
def test_user_file_is_replaced_only_with_overwrite(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    assert_preserved(path, "not a known output")
    write_text(path, overwrite=True)
    assert path.read_text() == "output"


def test_user_h5ad_is_preserved(tmp_path):
    anndata.AnnData(np.eye(2)).write_h5ad(tmp_path / "a.h5ad")
    assert_preserved(tmp_path / "a.h5ad", "not a known output")


@pytest.mark.parametrize("max_hashed_bytes", [0, 100])
def test_own_output_is_replaced_until_it_is_modified(tmp_path, monkeypatch, max_hashed_bytes):
    monkeypatch.setattr(ownership, "_MAX_HASHED_BYTES", max_hashed_bytes)
    write_text(path := tmp_path / "a.csv", "first")
    write_text(path, "second")
    assert path.read_text() == "second"
    path.write_text("second, edited")
    assert_preserved(path, "was modified")


def test_released_table_is_replaced(tmp_path):
    (path := tmp_path / "labels.csv").write_text(RELEASED_TABLE)
    write_text(path)
    assert path.read_text() == "output"


def test_output_of_another_command_is_preserved(tmp_path):
    with configure_outputs("match", overwrite=False):
        write_text(tmp_path / "a.csv")
    with configure_outputs("classify", overwrite=False):
        assert_preserved(tmp_path / "a.csv", r"another command \(match\)")


def test_model_is_replaced_until_it_is_extended(tmp_path):
    arrays = {"format_version": 2, "values": np.arange(9)}
    write_model_file(tmp_path / "first.h5", arrays)
    path = (tmp_path / "first.h5").rename(tmp_path / "moved.h5")
    assert_preserved(path, "another kind")
    write_model_file(path, arrays)
    with h5py.File(path, "r+") as file:
        file["notes"] = [1]
    with pytest.raises(FileExistsError, match="was modified"):
        write_model_file(path, arrays)


@pytest.mark.skipif(os.name != "posix", reason="Requires POSIX signals.")
@pytest.mark.parametrize("call", ["write(path)", "write_hdf5(write, path)"])
def test_sigterm_removes_temporary_files(tmp_path, call):
    script = f"""
import time
from svmatac._base.atomic import write_atomically, write_hdf5
def write(path):
    path.write_text("partial")
    time.sleep(0.2)
    print("writing", flush=True)
    for _ in range(600):  # A signal that arrives just before a sleep is handled only after it.
        time.sleep(0.1)
with write_atomically("a.h5ad") as path:
    {call}
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"writing\n"
        process.terminate()
        process.communicate(timeout=30)
    assert process.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())
