"""What can be said of any PyTorch run: whether a loss broadcast, and whether it trained at all."""
