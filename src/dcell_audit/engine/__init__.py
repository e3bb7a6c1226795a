"""Takes each job from its files to its result, here or on workers."""
