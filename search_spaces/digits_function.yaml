# Your function, in any framework. This one knows only momentum, so the optimizer is pinned.
config: digits_numpy.config
train:
  python: digits_numpy.py:objective
trials: 30
search:
  optimizer: momentum
  network.hidden_units: [16, 32, 64]
