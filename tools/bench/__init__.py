"""Times Frit beside eager PyTorch, TorchInductor and XLA. `make bench` runs it."""
