"""Save scikit-learn's 1,797 handwritten digits as train.npz and test.npz, ready for `shardfmt pack`."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
digits = load_digits()
images = (digits.images * 255 / 16).astype(np.uint8)
for name, rows in zip(("train", "test"), train_test_split(np.arange(len(images)), random_state=0), strict=True):
    np.savez(folder / f"{name}.npz", image=images[rows], label=digits.target[rows])
