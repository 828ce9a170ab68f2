# Your Keras model, on the compiled engine. With no config, the baseline is Adam at 1e-3.
schema: easyrec
train:
  keras: digits_keras.py:make
steps: 400
trials: 30
