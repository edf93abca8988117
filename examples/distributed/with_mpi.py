"""Data-parallel training with mpi4py. Any number of ranks learns what one process would.

    mpirun -n 2 python -m mpi4py with_mpi.py [CHECKPOINT]

`-m mpi4py` ends all ranks if one fails. With a CUDA-aware MPI, ask for a GPU in place of "cpu".
"""

import sys

import problem
from mpi4py import MPI

world = MPI.COMM_WORLD
trainer = problem.make_trainer("cpu")
for step in range(problem.STEPS):
    pixels, labels = problem.load(step, world.rank, world.size)
    share = len(labels) / problem.WHOLE_BATCH
    loss = world.allreduce(share * trainer.backward(pixels, labels))
    trainer.scale_gradients(share)
    world.Allreduce(MPI.IN_PLACE, trainer.gradient_buffer())  # It takes DLPack.
    trainer.update()
    if world.rank == 0:
        print(f"step {step + 1} loss {loss:.6f}")
if world.rank == 0 and len(sys.argv) > 1:
    trainer.save(sys.argv[1])
