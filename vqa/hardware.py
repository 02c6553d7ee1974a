"""What the machine at hand can do."""

import os


def cores() -> int:
    """The cores that this job may use, which under SLURM are not all of the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def best_precision(device_type: str) -> str:
    """The fastest precision that the hardware has. Emulated bf16 is slower than fp32."""
    import torch

    if device_type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16" if native else "fp32"


def is_first_process() -> bool:
    """Among those that a launcher (ours, torchrun or srun) started with one command."""
    ranks = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return not any(int(os.environ.get(name, 0)) for name in ranks)
