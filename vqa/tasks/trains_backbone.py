"""The ability of a task whose model computes its own features from frames."""

from abc import ABC, abstractmethod

from vqa.stores.runs.folders import RunFolder

BACKBONE_FILE = "backbone.json"  # in the folder of such a task's run
BACKBONE_PREFIX = "backbone."  # The names of the backbone's tensors begin with this.


class TrainsBackbone(ABC):
    @abstractmethod
    def limit_activations(self, max_bytes: int) -> bool:
        """Keep no more of the backbone's activations than this, and compute the rest twice.

        Return whether that lowers the limit, so that a step may now need less memory.
        """

    @abstractmethod
    def has_backbone_of(self, parent: RunFolder) -> bool:
        """Whether the parent run's features came from the same pretrained backbone."""
