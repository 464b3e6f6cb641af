"""Train a small classifier in Keras, on data sets with the fields `image` (uint8) and `label` (0 to 9)."""

import argparse

import keras
from keras import layers

import adapters.tf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

keras.utils.set_random_seed(0)
train = adapters.tf.dataset(args.train, batch_size=128, shuffle=True, fields="image", target="label")
test = adapters.tf.dataset(args.test, batch_size=1024, fields="image", target="label")

model = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(256, "relu"), layers.Dense(10)])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
model.fit(train, epochs=args.epochs, shuffle=False, verbose=0)

print(f"Keras test accuracy: {model.evaluate(test, verbose=0)[1]:.1%}")
