"""Names of COCO's classes, for the boxes in figures."""

from vqa.pretrained.snapshots import HubName
from vqa.stores.features.store import Recipe

# The index is COCO's id, which DETR uses, and an unused id has an empty name. detectron2 numbers
# only the 80 ids that are in use.
_COCO_NAMES_CSV = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush"
)


def label_name(detector_recipe: Recipe, label: int) -> str:
    """Return a label's COCO name, or "class N" for a detector with custom weights."""
    names = _COCO_NAMES_CSV.split(",")
    detector = detector_recipe["detector"]
    weights = detector_recipe["sources"]["weights"]
    if detector == "detr" and HubName.parse(weights).repository == "facebook/detr-resnet-50":
        return names[label] or f"class {label}"
    if detector == "faster-rcnn" and weights is None:  # Its default weights skip the unused ids.
        names_in_use = [name for name in names if name]
        return names_in_use[label]
    return f"class {label}"
