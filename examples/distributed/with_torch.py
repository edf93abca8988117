"""Data-parallel training with torch.distributed: over NCCL with a GPU for each rank, else Gloo.

torchrun --nproc-per-node 2 with_torch.py [CHECKPOINT]
"""

import os
import sys

import problem
import torch
import torch.distributed as distributed

local_rank = int(os.environ["LOCAL_RANK"])
has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
if has_gpus:
    torch.cuda.set_device(local_rank)
distributed.init_process_group("nccl" if has_gpus else "gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()

trainer = problem.make_trainer(f"cuda:{local_rank}" if has_gpus else "cpu")
for step in range(problem.STEPS):
    pixels, labels = problem.load(step, rank, ranks)
    loss = trainer.backward(pixels, labels)
    trainer.scale_gradients(len(labels) / problem.WHOLE_BATCH)
    distributed.all_reduce(torch.from_dlpack(trainer.gradient_buffer()))
    trainer.update()
    if rank == 0:
        print(
            f"step {step + 1} loss {loss:.6f} on {trainer.device.id}, {distributed.get_backend()}"
        )
if rank == 0 and len(sys.argv) > 1:
    trainer.save(sys.argv[1])
distributed.destroy_process_group()
