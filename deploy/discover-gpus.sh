#!/bin/sh
# Spark's GPU discovery script: prints this node's GPUs by the numbers that torch knows them by.
set -eu
indexes=$(nvidia-smi --query-gpu=index --format=csv,noheader)
addresses=$(echo "$indexes" | sed 's/.*/"&"/' | paste -s -d , -)
echo "{\"name\": \"gpu\", \"addresses\": [$addresses]}"
