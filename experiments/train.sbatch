#!/usr/bin/env bash
# One training job across Slurm nodes, which saves when its time or its nodes are taken, and then queues again.
# From the checkout, after `./launch.sh prepare` on the login node:
#
#   sbatch experiments/train.sbatch --config=semeval --workdir=runs/semeval
#
#SBATCH --job-name=lingtext
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

trap : TERM  # on pre-emption this shell gets the signal too, and must outlast the save
srun ./launch.sh slurm "$@"
status=$?

# 143 means that SIGTERM stopped it. A job that is no longer running was cancelled, or Slurm has requeued it already.
if [[ $status -eq 143 && "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T)" == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
