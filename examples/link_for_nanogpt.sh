#!/bin/sh
# Gives nanoGPT its train.bin and val.bin, with no copy.
#
# examples/link_for_nanogpt.sh /mnt/data/tokens/fineweb/train.parquet \
#     /mnt/data/tokens/fineweb/validation.parquet nanoGPT/data/fineweb

set -eu
train=$(realpath -e "$1/tokens.uint16.bin")
val=$(realpath -e "$2/tokens.uint16.bin")
mkdir -p "$3"
ln -s "$train" "$3/train.bin"
ln -s "$val" "$3/val.bin"
