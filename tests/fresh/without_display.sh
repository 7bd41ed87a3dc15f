#!/usr/bin/env bash
# Runs a command as on a slim server: in a mount namespace of its own, with no display libraries.
# Usage: without_display.sh EMPTY_FOLDER COMMAND...
set -euo pipefail
exec unshare --map-root-user --mount bash -euo pipefail -c '
  libraries=$(dirname "$(realpath "$(ldd /bin/sh | grep -o "/\S*/libc\.so\.6")")")
  mount -t tmpfs none "$0"
  mkdir "$0/all" "$0/some"
  mount --bind "$libraries" "$0/all"
  ls "$libraries" | grep -vE "^lib(GL|EGL|glib|gthread|xcb|X|SM|ICE)" \
    | sed "s|^|$0/all/|" | xargs ln -s -t "$0/some"
  mount --bind "$0/some" "$libraries"
  exec "$@"' "$@"
