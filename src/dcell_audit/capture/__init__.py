"""Record what reaches a loss during training, so that an audit can recompute it exactly."""

from dcell_audit.capture.recorder import Recorder

__all__ = ["Recorder"]
