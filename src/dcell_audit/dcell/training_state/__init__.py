"""What a checkpoint's optimizer state and heads show about the loss that trained them."""
