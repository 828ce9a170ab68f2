# Your PyTorch loop. With no config, the baseline is Adam at 1e-3. It needs PyTorch installed.
schema: torch
train:
  python: digits_torch.py:objective
steps: 300
trials: 20
workers: 2
