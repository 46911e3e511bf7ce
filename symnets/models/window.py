"""How the two-layer networks see a photograph."""

from torch import nn

from symnets import checks
from symnets.sampling.warp import Images


class Window(nn.Module):
    """The central `crop` x `crop` pixels, or all, at zero mean and near unit variance.

    Each image is scaled by its own statistics, so nothing is learned from any split.
    """

    def __init__(self, image_shape: tuple[int, int, int], crop: int | None) -> None:
        super().__init__()
        channels, height, width = self.image_shape = tuple(image_shape)
        if crop is not None:
            checks.at_least(1, crop=crop)
            checks.fits(height, width, "image", crop=crop)
        self.output_shape = channels, crop or height, crop or width

    def forward(self, images: Images) -> Images:
        checks.batch_of(self.image_shape, images)
        for axis in (1, 2):
            size = self.output_shape[axis]
            images = images.narrow(axis + 1, (self.image_shape[axis] - size) // 2, size)
        return nn.functional.layer_norm(images, self.output_shape, eps=1e-3)
