"""Train one map on several GPUs, or on CPU processes. Copy this file and edit it.

torchrun --standalone --nproc-per-node 2 scripts/train_distributed.py rows.npy -o map.pt
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as distributed

from torchgeosom import SOM, ProgressBar, TensorBoardLogger, save


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=Path, help="a .npy file of (N, D) numbers, which every rank can open")
    parser.add_argument("--output", "-o", type=Path, default=Path("map.pt"))
    parser.add_argument("--side", type=int, default=20)
    parser.add_argument("--logdir", type=Path, default=Path("runs/distributed"))
    args = parser.parse_args()
    if args.output.exists():
        parser.error(f"{args.output} exists")

    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        shard = np.array_split(np.load(args.rows, mmap_mode="r"), ranks)[rank]
        som = SOM((args.side, args.side), subsample=False).to(device)
        som.fit(
            shard, callbacks=[TensorBoardLogger(args.logdir), ProgressBar()], group=distributed.group.WORLD
        )
        if rank == 0:
            save(som, args.output)
        distributed.barrier()
    finally:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
