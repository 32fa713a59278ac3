#!/usr/bin/env bash
# Makes a stand-in for the Dockerfile's base image where no image registry can be reached:
# Debian's minimal system and this machine's CPython, with no bytecode, as in the official image.
# Usage (as root, with buildah and debootstrap): image-base.sh IMAGE PYTHON
set -euo pipefail
image=$1 python=$2

rootfs=$(mktemp -d)
trap 'rm -rf "$rootfs"' EXIT
chmod 755 "$rootfs"

# The interpreter was built for this machine's release of Debian.
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
debootstrap --variant=minbase --include=ca-certificates "$release" "$rootfs" >/dev/null

prefix=$("$python" -c 'import sys; print(sys.base_prefix)')
name=$("$python" -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
(cd "$prefix" && tar -c --exclude=__pycache__ --exclude=site-packages --exclude=test --exclude='*.a' \
  "bin/$name" "lib/$name" lib/lib"$name"*) | tar -x -C "$rootfs/usr/local"
ln -s "$name" "$rootfs/usr/local/bin/python"
ldd "$prefix/lib/$name"/lib-dynload/*.so | awk '$3 ~ /^\/(usr\/)?lib/ { print $3 }' | sort -u |
  while read -r library; do [ -e "$rootfs$library" ] || cp -L "$library" "$rootfs$library"; done
chroot "$rootfs" ldconfig
chroot "$rootfs" /usr/local/bin/python -I -m ensurepip --default-pip >/dev/null
find "$rootfs/usr/local" -name __pycache__ -prune -exec rm -r {} +
rm -rf "$rootfs"/var/cache/apt/* "$rootfs"/var/lib/apt/lists/* "$rootfs"/usr/share/{doc,locale,man}
printf '[global]\nno-index = true\nfind-links = /wheels\n' >"$rootfs/etc/pip.conf"

container=$(buildah from scratch)
buildah add --quiet "$container" "$rootfs" /
buildah config --env PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet --rm "$container" "$image"
