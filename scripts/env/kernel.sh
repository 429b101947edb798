#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Usage, in the sandbox: kernel.sh stock|debug|arm64
# Fills /kernel with an image (vmlinuz), its modules (modules/) and a tree to build against (build/).
set -euo pipefail
# shellcheck source=scripts/env/lib.sh
. "$(dirname "$0")/lib.sh"

kmake() {
	make -C /linux O=/kernel/build -j"$(nproc)" "$@"
}

stock() {
	local release
	release=$(cat /opt/linux/release)
	KSRC=/linux MAKEFLAGS=-j$(nproc) scripts/kernel-tree "/opt/linux/usr/src/linux-headers-$release" /kernel
	cp -r "/opt/linux/usr/lib/modules/$release" /kernel/modules
	mv /kernel/modules/vmlinuz /kernel
	# An emulated CPU is slow to unpack them.
	find /kernel/modules -name '*.ko.xz' -exec unxz {} +
	echo "$release" >/kernel/release
}

# debug ARCHITECTURE IMAGE
debug() {
	local wanted=/tmp/wanted
	export ARCH=$1 LLVM=1
	mkdir /kernel/build
	debug_options "$1" >$wanted
	kmake tinyconfig
	/linux/scripts/kconfig/merge_config.sh -m -O /kernel/build /kernel/build/.config $wanted
	kmake olddefconfig
	if grep ^CONFIG_ $wanted | grep -vxFf /kernel/build/.config; then
		die "Kconfig dropped the options above"
	fi
	kmake "$2" modules
	kmake MODLIB=/kernel/modules DEPMOD=true modules_install
	cp "/kernel/build/arch/$1/boot/$2" /kernel/vmlinuz
	cp /kernel/build/include/config/kernel.release /kernel/release
}

case $1 in
stock) stock ;;
debug) debug x86 bzImage ;;
arm64) debug arm64 Image ;;
esac
