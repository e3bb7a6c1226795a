import sys

import make_group_dro_run
import torch

from dcell_audit import Recorder, audit

from helpers.fixtures import only


def test_the_best_epochs_second_test_pass_is_kept_apart(tmp_path, monkeypatch):
    """With one epoch and `track_test_acc`, PEAL tests epoch 0 twice in a row."""
    peal, place = make_group_dro_run.peal, []
    run_epoch, loss = peal.GroupDROv2.run_epoch, peal.GroupDroLossComputer.loss
    recorder = Recorder(tmp_path / "recorded")

    def noting_place(adaptor, epoch, *rest, mode, **named):
        adaptor.config.track_test_acc = 1
        place[:] = epoch, mode
        return run_epoch(adaptor, epoch, *rest, mode=mode, **named)

    def recording(computer, logits, y, group):
        recorder.batch(*place, logits, y, group, torch.as_tensor(computer.group_counts))
        return loss(computer, logits, y, group)

    monkeypatch.setattr(peal.GroupDROv2, "run_epoch", noting_place)
    monkeypatch.setattr(peal.GroupDroLossComputer, "loss", recording)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "run", "--test", "--epochs", "1"])
    with recorder:
        make_group_dro_run.main()
    (tmp_path / "recorded/batches.parquet").replace(tmp_path / "run/batches.parquet")
    run = only(audit(tmp_path / "run"))
    assert (run.status, run.basis) == ("unaffected", "recomputed")
    assert any(row.metric.startswith("test_") and row.epoch == 0 for row in run.comparisons)
