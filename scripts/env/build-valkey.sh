# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# An mmdebstrap hook. Debian builds Valkey without RDMA, and the clients of Debian 13's version
# cannot speak it. So this builds the unchanged source of the next Debian's.
set -eu
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
list=$1/etc/apt/sources.list.d/valkey.list
sed -n '1{s/^deb /deb-src /; s/ trixie / forky /p}' "$1/etc/apt/sources.list" >"$list"
apt-get update
mkdir "$1/tmp/valkey"
cd "$1/tmp/valkey"
apt-get -o APT::Sandbox::User=root --download-only source valkey
tar -xf valkey_*.orig.tar.?z --strip-components=1 --no-same-owner
chroot "$1" make -C /tmp/valkey/src -j"$(nproc)" BUILD_RDMA=yes MALLOC=libc OPTIMIZATION=-O1 DEBUG= \
	valkey-server valkey-cli
cp src/valkey-server src/valkey-cli "$1/usr/bin"
rm -r "$list" "$1/tmp/valkey"
