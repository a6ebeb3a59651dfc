"""An adapter with no model, for timing the harness alone."""

import numpy as np


class NullAdapter:
    """Resizes each image as a CLIP model would, and returns random embeddings of ViT-B-32's width."""

    def preprocess(self, image):
        return image.resize((224, 224))

    def encode_images(self, images):
        return np.random.default_rng().random((len(images), 512), np.float32) - 0.5

    def encode_captions(self, captions):
        return self.encode_images(captions)
