#!/bin/bash
# Trains on a series, with one mount on each node for as long as the job runs there.
#
#   index=$(sbatch --parsable examples/cluster/index.sbatch SOURCE)
#   sbatch --dependency="afterok:$index" --nodes=4 examples/cluster/train.sbatch SOURCE SERIES CHECKPOINT

#SBATCH --job-name=train
#SBATCH --ntasks-per-node=1

set -euo pipefail
source=$1 series=$2 checkpoint=$3

# On each node's own disk. Jobs that meet on a node share the cache, and each has its own mount.
scratch=${NODE_SCRATCH:-/tmp}/shardfs-$UID
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

srun mkdir -p "$scratch/data"
srun shardfs mount "$source" "$scratch/data" --cache-dir "$scratch/cache" -- \
    torchrun --nnodes "$SLURM_NNODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-2}" \
    --rdzv-backend c10d --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
    examples/resumable_epoch.py "$scratch/data/datasets/$series" "$checkpoint"
