"""ResNet-50 (He et al. 2016) as a backbone."""

from torch import Tensor
from torchvision.models.resnet import Bottleneck, ResNet

BLOCKS_PER_STAGE = [3, 4, 6, 3]


class ResNet50(ResNet):
    """ResNet-50 without its classifier. Its weights have torchvision's and timm's names."""

    def __init__(self) -> None:
        super().__init__(Bottleneck, BLOCKS_PER_STAGE)
        del self.avgpool, self.fc

    def parameters_by_stage(self) -> list[list[Tensor]]:
        """Group the parameters from the input on: the stem, and then each of the four stages."""
        stem: list[Tensor] = [*self.conv1.parameters(), *self.bn1.parameters()]
        stages = self.layer1, self.layer2, self.layer3, self.layer4
        return [stem, *(list(stage.parameters()) for stage in stages)]

    def forward(self, images: Tensor) -> Tensor:
        """Map images (N, 3, H, W) to the last stage's features (N, 2048, H / 32, W / 32)."""
        maps = self.maxpool(self.relu(self.bn1(self.conv1(images))))
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps = stage(maps)
        return maps
