import struct

import pytest
import yaml

from dcell_audit import audit
from dcell_audit.dcell.settings import Settings
from dcell_audit.engine.faults import VOCABULARY
from dcell_audit.files.yaml_config import read_yaml
from dcell_audit.runs.config import Config
from dcell_audit.runs.formats import tensorboard

from helpers import logs
from helpers.fixtures import FIXTURES, only, outcome, rules
from helpers.logs import field


def write(folder, rows, settings=None, logger="csv"):
    if logger == "csv":
        renamed = [{k.replace("trainer/global_", ""): v for k, v in row.items()} for row in rows]
        logs.write_csv(folder / "metrics.csv", renamed)
    else:
        logs.write_events(folder, logs.as_scalars(rows))
    (folder / "hparams.yaml").write_text(yaml.safe_dump(settings or logs.config()))
    return folder


@pytest.mark.parametrize("logger", ["csv", "tensorboard"])
@pytest.mark.parametrize(("train", "val"), [("", ""), ("_step", "_epoch"), ("_epoch", "_step")])
def test_metric_suffixes(tmp_path, logger, train, val):
    suffix = {"train": train, "val": val}
    rows = [
        {k + suffix.get(k.partition("/")[0], ""): v for k, v in row.items()}
        for row in logs.history()
    ]
    run = only(audit(write(tmp_path / "name" / "version_3", rows, logger=logger)))
    assert (run.id, outcome(run), run.findings[0].evidence["steps"]) == (
        "name/version_3",
        "consistent",
        44,
    )


def test_folders_of_one_name_are_separate_runs(tmp_path):
    write(tmp_path / "a" / "lightning_logs" / "version_0", logs.history())
    write(tmp_path / "b" / "lightning_logs" / "version_0", logs.history(alpha=0.1))
    assert {run.id: outcome(run) for run in audit(tmp_path).runs} == {
        "a/lightning_logs/version_0": "consistent",
        "b/lightning_logs/version_0": "mismatch",
    }


def test_a_csv_cut_at_any_byte_is_never_a_mismatch(tmp_path):
    path = write(tmp_path / "name" / "version_0", logs.history(10)) / "metrics.csv"
    data, seen = path.read_bytes(), set()
    for end in range(len(data) - 250, len(data)):
        path.write_bytes(data[:end])
        seen.add(tuple(rules(only(audit(tmp_path)))))
    assert seen == {("declared-objective",), ("declared-objective", "log-cut")}


def test_without_hparams_nothing_is_declared(tmp_path):
    (write(tmp_path / "name" / "version_0", logs.history()) / "hparams.yaml").unlink()
    run = only(audit(tmp_path))
    assert (outcome(run), run.alpha) == ("inconclusive", 0.3)


def test_another_models_folder_is_skipped(tmp_path):
    logs.write_events(tmp_path / "resnet", [("loss", 1, 0.5), ("train/accuracy", 1, 0.5)])
    result = audit(tmp_path)
    assert (rules(only(result)), result.exit_status) == (["other-model"], 3)


def test_zero_and_tensor_scalars_count_but_histograms_do_not(tmp_path):
    forms = [
        b"\x15" + struct.pack("<f", 0),
        field(8, field(1, 1) + field(4, struct.pack("<f", 0.5))),
        field(8, field(1, 2) + field(6, struct.pack("<d", 0.1))),
        field(5, b""),
    ]
    events = [field(2, -1) + field(5, field(1, field(1, "val/loss") + form)) for form in forms]
    (path := tmp_path / "events.out.tfevents.1").write_bytes(b"".join(map(logs.tfrecord, events)))
    series = tensorboard.load(path, VOCABULARY).parts[0].history.series["val/loss"]
    assert (series.step.tolist(), series.value.tolist()) == ([-1] * 3, [0, 0.5, 0.1])


def test_real_hparams_give_the_settings_and_the_number_of_terms():
    config = read_yaml(FIXTURES / "dcell/lightning_logs/sum/version_0/hparams.yaml")
    assert config["regression_task.dcell_loss.aux_reduction"] == "sum"
    assert Settings.of(Config.of(config, FIXTURES, whole=True)).terms == 20


def test_yaml_runs_nothing_that_it_names(tmp_path):
    (path := tmp_path / "hparams.yaml").write_text(
        f"a: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n"
        "b: !!python/object/new:lightning.AttributeDict {dictitems: {c: 1}}\n"
        "d: {? !!python/tuple [1, 2] : x}\n"
    )
    assert read_yaml(path) == {"a": [f"{tmp_path}/ran"], "b.dictitems.c": 1}
    assert not (tmp_path / "ran").exists()


def test_yaml_merge_keys_are_followed(tmp_path):
    (path := tmp_path / "hparams.yaml").write_text("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\n")
    assert read_yaml(path) == {"a.x": 1, "a.y": 2, "b.x": 1, "b.y": 3}


LAUGHS = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{{', '.join(f'k{k}: *a{n - 1}' for k in range(9))}}}\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 100_000, "nesting"),
        (LAUGHS, "entries is past the limit"),
        ("a: &a {b: *a}", "recursive"),
        ("a: " + "x" * 5_000_000, "bytes of settings is past the limit"),
        ("a: [1", "not valid YAML"),
    ],
    ids=["deep", "aliases", "endless", "large", "cut"],
)
def test_yaml_past_the_limits_is_refused(tmp_path, text, cause):
    (write(tmp_path / "name" / "version_0", logs.history()) / "hparams.yaml").write_text(text)
    run = only(audit(tmp_path))
    assert outcome(run) == "unreadable"
    assert run.findings[0].message.startswith("hparams.yaml: ")
    assert cause in run.findings[0].message


@pytest.mark.parametrize("odd", [None, 500, 2999])
def test_events_read_in_bulk_keep_their_steps(tmp_path, odd):
    """An event without a value beside one with two must not shift the values between them."""
    events = [logs.scalar_event("train/loss", step, step) for step in range(1, 3001)]
    if odd:
        events[odd] += field(5, field(1, field(1, "val/loss") + b"\x15" + struct.pack("<f", 7)))
        events.insert(odd - 20, field(2, 5))
    (path := tmp_path / "events.out.tfevents.1").write_bytes(b"".join(map(logs.tfrecord, events)))
    history = tensorboard.load(path, VOCABULARY).parts[0].history
    steps, values, _ = history.series["train/loss"]
    assert steps.tolist() == values.tolist() == list(range(1, 3001))
    assert not odd or history.at("val/loss", odd + 1) == [(7, 0)]
