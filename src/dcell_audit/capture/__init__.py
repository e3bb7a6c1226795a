"""Record what reaches a loss during training, so that an audit can recompute it exactly."""
