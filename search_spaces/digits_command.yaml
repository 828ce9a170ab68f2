# Your command, unmodified. It prints lines such as "step 50: loss = 0.41".
config: digits_numpy.config
train:
  command: ["{python}", digits_numpy.py, --config, "{config}", --seed, "{seed}"]
  trial_timeout: 60
metric: loss
trials: 20
workers: 2
search:
  optimizer: momentum
  network.hidden_units: {low: 8, high: 128, scale: log}
