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
	build-root) echo "$SERIES" && packages build && recipe roots && recipe fetch-linux ;;
	cross-root) inputs build-root && packages cross ;;
	guest-root | arm64-root) packages guest && recipe roots ;;
	debian-root) inputs source && packages debian && dependencies && recipe roots ;;
	python-linters) packages python && pip3 --version ;;
	source) cat "$(entry build-root)/opt/linux/versions" ;;
	stock-kernel) inputs source && recipe kernel ;;
	debug-kernel) inputs stock-kernel && debug_options x86 ;;
	arm64-kernel) inputs stock-kernel && debug_options arm64 ;;
	esac
}

recipe() {
	grep -v '^\s*#' "$TOP/scripts/env/$1.sh"
}

debug_options() {
	grep -h CONFIG_ "$TOP"/tools/testing/kunit/{debug,"$1"}.config
}

packages() {
	grep -v '^#' "$TOP/scripts/env/$1.packages" | xargs -n1 | sort
}

# Prints "suite NAME" and "case NAME" for each KUnit suite and test in the sources.
kunit_tests() {
	find "$TOP"/{drivers,rust} -name '*.rs' -exec sed -En \
		-e 's/^#\[kunit_tests\((\w+)\)\]/suite \1/p' -e '/#\[test\]/{n;s/.*fn (\w+).*/case \1/p}' {} +
}

dependencies() {
	sed -n "s/@SERIES@/$SERIES/; s/^Depends: //p" "$TOP/scripts/package/control"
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
