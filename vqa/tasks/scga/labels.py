"""Names of COCO's classes, for the boxes in figures."""

from typing import Any

# By COCO's own id, which DETR uses. detectron2 counts the 80 that are in use, from 0.
_COCO = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush"
)


def label_name(recipe: dict[str, Any], label: int) -> str:
    """A detector with weights of the user's own may have other classes, so it gets numbers."""
    names, sources = _COCO.split(","), recipe["sources"]
    if recipe["detector"] == "detr" and sources["weights"] == "facebook/detr-resnet-50":
        return names[label] or f"class {label}"
    if recipe["detector"] == "faster-rcnn" and sources["weights"] is None:
        return list(filter(None, names))[label]
    return f"class {label}"
