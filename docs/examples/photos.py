"""An image classifier in Keras, with no feature spec: python photos.py DATASET"""

import sys

import keras
import tensorflow as tf

import shardtool


def decoded(row: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    pixels = tf.io.decode_jpeg(row["image"], channels=3)
    return tf.image.resize(pixels, (32, 32)) / 255, row["label"]


def pairs(split: str) -> tf.data.Dataset:
    batches = shardtool.open(sys.argv[1], split=split).to_tensorflow(1024, shuffle=split == "train")
    return batches.unbatch().map(decoded, tf.data.AUTOTUNE).batch(64)


classes = shardtool.open(sys.argv[1]).vocabulary("label")
model = keras.Sequential(
    [
        keras.Input((32, 32, 3)),
        keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(len(classes), activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(pairs("train"), validation_data=pairs("val"), epochs=2, shuffle=False, verbose=2)
model.evaluate(pairs("test"), verbose=2)
