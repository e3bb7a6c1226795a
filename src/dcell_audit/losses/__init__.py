"""The objectives. Nothing here knows about files.

`dcell` and `group_dro` are the torch code for training. An audit uses the other modules, which
they build on, and so never imports torch.
"""
