# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The cache of roots and kernels, and the sandbox that runs in them.

SERIES=7.3
TOP=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
CACHE=$(realpath -m "${MANA_RS_CACHE:-${XDG_CACHE_HOME:-${HOME:-}/.cache}/mana_rs}")

die() {
	echo "${0##*/}: $*" >&2
	exit 125
}

# Prints the directory of a cache entry. Its name is a digest of what it is made from.
entry() {
	local digest
	digest=$(inputs "$1" | sha256sum)
	echo "$CACHE/$1-${digest:0:12}"
}

inputs() {
	case $1 in
	build-root) echo "$SERIES" && packages build && recipe env/roots.sh && recipe env/fetch-linux.sh ;;
	cross-root) inputs build-root && packages cross ;;
	guest-root | arm64-root) packages guest && recipe env/roots.sh ;;
	programs-root) packages programs && recipe env/roots.sh && recipe env/build-valkey.sh ;;
	debian-root) inputs source && packages debian && dependencies && recipe env/roots.sh ;;
	arm64-build-root) inputs source && inputs build-root && packages arm64-build ;;
	arm64-debian-root) inputs source && packages debian && recipe env/roots.sh ;;
	python-linters) packages python && pip3 --version ;;
	source) cat "$(entry build-root)/opt/linux/versions" ;;
	stock-kernel) inputs source && recipe env/kernel.sh && recipe kernel-tree ;;
	debug-kernel) inputs source && recipe env/kernel.sh && debug_options x86 ;;
	arm64-kernel) inputs source && recipe env/kernel.sh && debug_options arm64 ;;
	programs-kernel) inputs debug-kernel && protocol_options ;;
	stock-protocols) inputs stock-kernel && protocol_options && recipe env/protocols.sh ;;
	esac
}

recipe() {
	grep -v '^\s*#' "$TOP/scripts/$1"
}

debug_options() {
	grep -h CONFIG_ "$TOP"/tools/testing/kunit/{debug,"$1"}.config
	[ ! -v WITH_PROTOCOLS ] || protocol_options
}

protocol_options() {
	grep CONFIG_ "$TOP/tools/testing/kunit/protocols.config"
}

packages() {
	grep -v '^#' "$TOP/scripts/env/$1.packages" | xargs -n1 | LC_ALL=C sort
}

# Starts a KTAP document of $1 results.
tap_plan() {
	tap_count=0 tap_failed=0
	printf 'KTAP version 1\n1..%d\n' "$1"
}

# tap NAME COMMAND...: prints a result for COMMAND, which stops at its first error.
tap() {
	local verdict=ok
	("${@:2}") <&0 &
	wait $! || verdict='not ok' tap_failed=$((tap_failed + 1))
	echo "$verdict $((++tap_count)) $1"
}

# stock_release ARCHITECTURE: prints the release of Debian's cloud kernel.
stock_release() {
	sed "s/amd64$/$1/" "$(entry build-root)/opt/linux/release"
}

dependencies() {
	sed -n "s/@SERIES@/$SERIES/; s/@COMMAND@, //; s/^Depends: //p" "$TOP/scripts/package/dkms/control"
}

# online_sandbox [BWRAP-OPTION...] -- COMMAND...
# A sandbox in which cargo has the host's network and configuration, and its downloads are cached.
online_sandbox() {
	local name host=(--ro-bind /etc/ssl/certs /etc/ssl/certs --ro-bind /etc/resolv.conf /etc/resolv.conf
		--ro-bind-try "${CARGO_HOME:-$HOME/.cargo}/config.toml" /.cargo/config.toml)
	for name in $(compgen -e | grep -iE '^((https?|no)_proxy|CARGO_(HTTP|NET|REGISTR).*)$'); do
		host+=(--setenv "$name" "${!name}")
	done
	mkdir -p "$CACHE/cargo"
	sandbox "${host[@]}" --bind "$CACHE/cargo" /cargo --setenv CARGO_HOME /cargo "$@"
}

# sandbox [BWRAP-OPTION...] -- COMMAND...
# Runs COMMAND in the build root or the entry $MANA_RS_SANDBOX, and in the checkout at /src or in
# $MANA_RS_WORKDIR. Its mounts and processes end with it.
sandbox() {
	local root dir system=()
	root=$(entry "${MANA_RS_SANDBOX:-build-root}")
	for dir in etc opt usr var; do
		system+=(--ro-bind "$root/$dir" "/$dir")
	done
	for dir in bin lib lib64 sbin; do
		system+=(--symlink "usr/$dir" "/$dir")
	done
	bwrap --die-with-parent --unshare-pid --unshare-ipc "${system[@]}" \
		--proc /proc --dev /dev --tmpfs /tmp --bind "$TOP" /src --chdir "${MANA_RS_WORKDIR:-/src}" \
		--clearenv --setenv PATH /usr/sbin:/usr/bin --setenv HOME /tmp \
		--setenv LANG C.UTF-8 --setenv TERM "${TERM:-dumb}" "$@"
}
