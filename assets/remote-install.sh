#!/bin/sh
# The other side of `agentproxy remote install`. The binary comes on stdin; the arguments are its
# SHA-256 and a pattern for its version. Only a file that has passed both checks takes the old one's place.
set -eu
fail() { echo "$1" >&2; exit 1; }

folder="@DIR@"
mkdir -p "$folder"
upload=$(mktemp "$folder/.agentproxy.XXXXXX")
trap 'rm -f "$upload"' EXIT
trap 'exit 1' HUP PIPE TERM
cat > "$upload"

if command -v sha256sum > /dev/null; then sum=$(sha256sum < "$upload"); else sum=$(shasum -a 256 < "$upload"); fi
[ "${sum%% *}" = "$1" ] || fail "the upload's SHA-256 is not the binary's."
chmod 755 "$upload"
version=$("$upload" --version 2>&1 < /dev/null) || fail "the binary does not run there. $version"
# shellcheck disable=SC2254 # It is meant as a pattern.
case $version in
  "agentproxy "$2) ;;
  *) fail "the binary is not the wanted agentproxy." ;;
esac

[ ! -d "$folder/agentproxy" ] || fail "$folder/agentproxy is a folder."
mv -f "$upload" "$folder/agentproxy"
echo "${version#agentproxy } $folder/agentproxy"
