#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Usage, in the sandbox: kernel.sh stock|debug
# Fills /kernel with an image (vmlinuz), its modules (modules/) and a tree to build against (build/).
set -euo pipefail

kmake() {
	make -C /linux O=/kernel/build -j"$(nproc)" "$@"
}

# Debian's headers lack the Rust crate metadata, so it is made again from the same source and config.
stock() {
	local release headers
	release=$(cat /opt/linux/release)
	headers=/opt/linux/usr/src/linux-headers-$release
	cp "$headers/.config" /kernel/build
	kmake KERNELRELEASE="$release" olddefconfig modules_prepare
	grep -qx CONFIG_RUST=y /kernel/build/.config
	cp "$headers/Module.symvers" /kernel/build
	cp -r "/opt/linux/usr/lib/modules/$release" /kernel/modules
	mv /kernel/modules/vmlinuz /kernel
	# An emulated CPU is slow to unpack them.
	find /kernel/modules -name '*.ko.xz' -exec unxz {} +
	echo "$release" >/kernel/release
}

debug() {
	local wanted=/src/tools/testing/kunit/debug.config
	kmake LLVM=1 tinyconfig
	/linux/scripts/kconfig/merge_config.sh -m -O /kernel/build /kernel/build/.config "$wanted"
	kmake LLVM=1 olddefconfig
	if grep ^CONFIG_ "$wanted" | grep -vxFf /kernel/build/.config; then
		echo "Kconfig dropped the options above" >&2
		exit 1
	fi
	kmake LLVM=1 bzImage modules
	kmake LLVM=1 MODLIB=/kernel/modules DEPMOD=true modules_install
	cp /kernel/build/arch/x86/boot/bzImage /kernel/vmlinuz
	cp /kernel/build/include/config/kernel.release /kernel/release
}

mkdir /kernel/build
case $1 in
stock) stock ;;
debug) debug ;;
esac
