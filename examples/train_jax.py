"""Train a linear classifier in JAX, fed by Grain, on data sets with the fields `image` (uint8) and `label` (0 to 9).

A data set is a Grain source as it stands. Where Grain is not needed, `shardfmt.Loader` reads whole batches at once.
"""

import argparse

import grain
import jax
import jax.numpy as jnp

import shardfmt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

train, test = shardfmt.open(args.train), shardfmt.open(args.test)
batches = grain.MapDataset.source(train).shuffle(seed=0).repeat(args.epochs).batch(128, drop_remainder=True)


def logits(weights, images):
    return images.reshape(len(images), -1) / 255 @ weights


def loss(weights, batch):
    return -(jax.nn.log_softmax(logits(weights, batch["image"])) * jax.nn.one_hot(batch["label"], 10)).sum(1).mean()


@jax.jit
def update(weights, batch):
    return weights - 0.5 * jax.grad(loss)(weights, batch)


weights = jnp.zeros((train[0]["image"].size, 10))
for batch in batches:
    weights = update(weights, batch)

right = 0
for images, labels in shardfmt.Loader(test, batch_size=1024, fields="image", target="label"):
    right += (logits(weights, images).argmax(1) == labels).sum()
print(f"JAX test accuracy: {right / len(test):.1%}")
