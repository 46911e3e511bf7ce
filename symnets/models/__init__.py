"""Whole networks, from images to logits. This file only names them, so no trial depends on it."""

# By number of layers, `module:name` of a callable `build(image_shape, n_classes, **options)`.
MODELS = {
    "convnet": {
        1: "symnets.models.convnet:ConvNet",
        2: "symnets.models.two_layer_convnet:TwoLayerConvNet",
    },
    "affine-symnet": {
        1: "symnets.models.affine_symnet:AffineSymnet",
        2: "symnets.models.two_layer_symnet:TwoLayerSymnet",
    },
    "neural-response": {1: "symnets.models.neural_response:ResponseClassifier"},
    "augmented-cnn": {1: "symnets.models.augmented_cnn:AugmentedCNN"},
    "deep-symnet": {1: "symnets.models.deep_symnet:DeepSymnet"},
    "linear-probe": {1: "symnets.models.linear_probe:LinearProbe"},
    "fine-tuned": {1: "symnets.models.fine_tuned:FineTuned"},
    "pretrained-symnet": {1: "symnets.models.pretrained_symnet:PretrainedSymnet"},
    "auto": {1: "symnets.lightning_modules.auto:Auto"},  # there, as it trains networks of its own
}
