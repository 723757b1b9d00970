"""An image classifier in Keras, with no feature spec or decoder: python photos.py DATASET"""

import sys

import keras
import tensorflow as tf

import shardtool


def pairs(split: str) -> tf.data.Dataset:
    rows = shardtool.open(sys.argv[1], split=split, columns=["image", "label"])
    batches = rows.to_tensorflow(64, shuffle=split == "train", decode=True)
    return batches.map(lambda batch: (batch["image"], batch["label"]))


classes = shardtool.open(sys.argv[1]).classes["label"]
model = keras.Sequential(
    [
        keras.Input((32, 32, 3)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(len(classes), activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(pairs("train"), validation_data=pairs("val"), epochs=2, shuffle=False, verbose=2)
model.evaluate(pairs("test"), verbose=2)
