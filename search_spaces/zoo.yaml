# For Analytics Zoo's Adam and AdamWeightDecay. With steps_per_epoch, PolyEpochDecay is searched too.
schema: zoo
train:
  keras: digits_keras.py:make
steps: 400
trials: 30
search:
  steps_per_epoch: 34
