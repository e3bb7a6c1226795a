import os
import pickle
import shutil
import zipfile

import pytest
import torch

from dcell_audit import audit
from dcell_audit.dcell.replay import validation
from dcell_audit.engine.faults import VOCABULARY
from dcell_audit.files.torch_archive import Archive
from dcell_audit.runs.checkpoints import with_checkpoints
from dcell_audit.runs.discovery import discover
from dcell_audit.runs.grouping import group_files

from helpers import logs
from helpers.fixtures import VAL, only, rules, run_id
from helpers.network import Network, write_run, write_samples

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * '0'}\nsize 97500\n"


def test_a_checkpoint_runs_nothing_that_it_names(tmp_path):
    class Payload:
        def __init__(self, function, argument):
            self.call = function, (argument,)

        def __reduce__(self):
            return self.call

    marker = str(tmp_path / "ran")
    payloads = [Payload(os.mkdir, marker), Payload(exec, f"open({marker!r}, 'w')")]
    payloads.append(Payload(pickle.loads, pickle.dumps(payloads[0])))
    torch.save({"hooks": payloads, "epoch": 3}, tmp_path / "last.ckpt")
    assert Archive(tmp_path / "last.ckpt").content["epoch"] == 3
    assert not os.path.exists(marker)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_views_and_number_formats(tmp_path, dtype):
    view = torch.randn(4, 6).to(dtype)[1:, ::2].T
    torch.save(view, tmp_path / "tensor.pt")
    archive = Archive(tmp_path / "tensor.pt")
    assert archive.array(archive.content).tolist() == view.tolist()


def test_a_tensor_past_its_storage_or_the_limit_is_refused(tmp_path):
    torch.save([torch.ones(1).expand(10**6, 10**6), torch.ones(2)], tmp_path / "tensor.pt")
    archive = Archive(tmp_path / "tensor.pt")
    with pytest.raises(ValueError, match="strides is incompatible"):
        archive.array(archive.content[1]._replace(shape=(99,)))
    with pytest.raises(ValueError, match="unknown number format"):
        archive.array(archive.content[1]._replace(storage=("storage", "O", "1")))
    with pytest.raises(ValueError, match="parameters is past the limit"):
        archive.array(archive.content[0])


def flip_a_weight(path):
    entry = zipfile.ZipFile(path).getinfo("archive/data/1")
    data = bytearray(path.read_bytes())
    data[entry.header_offset + 200] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:90_000]), "cut off"),
        (lambda path: path.write_bytes(b""), "cut off"),
        (lambda path: torch.save({"state_dict": {"w": torch.ones(1)}}, path), "another model's"),
        (lambda path: path.write_text(LFS_POINTER), "run `git lfs pull`"),
        (flip_a_weight, "checksum"),
    ],
)
def test_an_unusable_checkpoint_shuts_the_gate(archive, damage, cause):
    damage(archive / "lightning_logs/sum/version_0/checkpoints/last.ckpt")
    run = only(audit(archive / "lightning_logs/sum", data=VAL))
    assert (run.basis, rules(run)) == ("logs", ["regime-undecided", "checkpoint-unusable"])
    assert cause in run.findings[1].message


@pytest.mark.parametrize(
    "options",
    [
        {"prefix": "model._orig_mod."},
        {"prefix": "_orig_mod.model."},
        {"mid_epoch": True},
        {"logged_step": 0},
    ],
    ids=str,
)
def test_compiled_models_and_other_steps(tmp_path, options):
    network = Network(0)
    samples = network.samples(40)
    write_run(tmp_path / "run", network, samples, "legacy", logs.config("mean"), **options)
    run = only(audit(tmp_path, data=write_samples(tmp_path / "val.csv", *samples)))
    assert (run.status, run.basis) == ("affected", "recomputed")


def test_checkpoints_are_found_beside_a_single_run_or_elsewhere(archive, tmp_path):
    (log,) = archive.rglob(f"run-{run_id('legacy')}.wandb")
    assert only(audit(log, data=VAL)).basis == "recomputed"
    shutil.move(archive / "models", tmp_path / "tape")
    assert "no-checkpoint" in rules(only(audit(log, data=VAL)))
    assert only(audit(log, data=VAL, checkpoints=tmp_path / "tape")).basis == "recomputed"


def test_an_export_finds_checkpoints_by_id_and_epoch(archive, tmp_path):
    folder = archive / "lightning_logs/sum/version_0"
    text = (folder / "metrics.csv").read_text().replace(",step,", ",other,")
    (tmp_path / "history_ab12cd34.csv").write_text(text)
    (best := tmp_path / "kept" / "ab12cd34-best-epoch=02-val" / "gene_interaction").mkdir(
        parents=True
    )
    shutil.copy(folder / "checkpoints/last.ckpt", best / "MSE=0.01.ckpt")
    run = only(audit("history_ab12cd34.csv", data=VAL, checkpoints="kept"))
    assert (run.basis, run.regimes) == ("recomputed", ("sum",))


def test_checkpoints_of_a_run_share_one_plan(tmp_path, monkeypatch):
    network, made = Network(0), []
    samples = network.samples(40)
    write_run(tmp_path / "run", network, samples, "sum", logs.config("sum"))
    folder = tmp_path / "run" / "version_0"
    header, row = (folder / "metrics.csv").read_text().splitlines()
    (folder / "metrics.csv").write_text("\n".join([header, row, row.replace(",9,", ",19,"), ""]))
    network.save(folder / "checkpoints" / "later.ckpt", step=19, batches=5)
    make_plan = validation.make_plan
    monkeypatch.setattr(validation, "make_plan", lambda *a: made.append(a) or make_plan(*a))
    run = only(audit(tmp_path, data=write_samples(tmp_path / "val.csv", *samples)))
    assert ({row.step for row in run.comparisons}, len(made)) == ({9, 19}, 1)


def test_a_group_claims_only_its_own_folder_and_no_other_runs_files(tmp_path):
    for run in "ab":
        logs.write_wandb(tmp_path, run, logs.config(), logs.history(), group="g")
    names = [
        "g/last.ckpt",
        "g/a-best-epoch=01-val/x/MSE=1.ckpt",
        "g/h/last.ckpt",
        "p/b/checkpoints/1.ckpt",
    ]
    paths = [tmp_path / name for name in names]
    jobs = with_checkpoints(group_files(discover([tmp_path], VOCABULARY).files), paths, [])
    assert {job.id: set(job.checkpoints) for job in jobs} == {"a": {*paths[:2]}, "b": {*paths[::3]}}


def test_copies_are_replayed_once_and_weights_that_no_log_explains_are_named(archive):
    folder = archive / "lightning_logs/sum/version_0/checkpoints"
    shutil.copy(folder / "last.ckpt", folder / "z-copy.ckpt")
    run = only(audit(folder.parent, data=VAL))
    assert (rules(run), len(run.comparisons)) == (["valid-objective"], 4)
    other = archive / "lightning_logs/mean-bf16/version_0/checkpoints/last.ckpt"
    shutil.copy(other, folder / "a.ckpt")
    run = only(audit(folder.parent, data=VAL))
    assert (rules(run), run.regimes) == (["checkpoint-unusable"], ("sum",))
    assert run.findings[0].message.startswith("a.ckpt: ")


def test_offered_checkpoints_need_no_telling_name(archive, tmp_path):
    (tmp_path / "kept").mkdir()
    for number, path in enumerate(sorted(archive.glob("lightning_logs/**/last.ckpt"))):
        path.rename(tmp_path / "kept" / f"{number}.ckpt")
    result = audit(archive / "lightning_logs", data=VAL, checkpoints="kept")
    assert [(run.basis, run.regimes) for run in result.runs] == [
        ("recomputed", ("mean",)),
        ("recomputed", ("sum",)),
    ]
