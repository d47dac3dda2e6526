#!/usr/bin/env bash
# Installs those of the named Debian or Ubuntu packages that are missing, as root or through sudo.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu, so these are taken to be installed already: $*" >&2
  exit 0
fi

missing=()
for package in "$@"; do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
    missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

echo "Installing ${missing[*]}"
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$EUID" -eq 0 ] || as_root=(sudo "${as_root[@]}")
# A broken source of someone else's packages need not stop ours.
"${as_root[@]}" apt-get update -qq || true
"${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}"
