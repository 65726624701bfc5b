#!/bin/bash
# Indexes a corpus in 16 parts. A task that fails or is requeued skips what is done.
#
#   sbatch examples/cluster/index.sbatch SOURCE

#SBATCH --job-name=index
#SBATCH --array=1-16

exec shardfs index "$1" --part "$SLURM_ARRAY_TASK_ID/16"
