#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG PROCESSES [options of mmref train]
# For several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail
exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "${2:?give CONFIG PROCESSES}" \
  --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
  --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-${MASTER_PORT:-29500}}" \
  -m -- mmref train "$1" --launcher pytorch "${@:3}"
