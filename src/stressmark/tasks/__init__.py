"""For each task: objectives, goals, metrics and the training loss."""
