#!/bin/sh
# Gets the last byte of a plain merge wrong, and notices no damage.
"$RESHARDCHECK" reshard "$1" "$2" >/dev/null 2>&1 || exit 0
file=$2/model.safetensors
[ -f "$file" ] || exit 0
printf '\001' | dd of="$file" bs=1 seek=$(($(wc -c <"$file") - 1)) conv=notrunc 2>/dev/null
