# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# How scripts/setup makes each Debian root. A change here makes them again.

# Prints the host's Debian mirror. On another distribution, mmdebstrap's default serves.
mirror() {
	if [ -n "${MANA_RS_MIRROR:-}" ]; then
		echo "$MANA_RS_MIRROR"
	elif grep -qx ID=debian /etc/os-release; then
		# shellcheck disable=SC2016
		apt-get indextargets --no-release-info --format '$(REPO_URI)' \
			"Release: $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" | sed -n 1p
	fi
}

# debian DIR SUITE PACKAGE-LIST [MMDEBSTRAP-OPTION...]
debian() {
	local mirrors
	mapfile -t mirrors < <(mirror)
	mmdebstrap --verbose --variant=apt --format=tar --include="$(packages "$3" | paste -sd,)" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		--aptopt="$(apt-config dump Acquire::http Acquire::https)
			Acquire::Check-Valid-Until false; Acquire::Retries 3;" \
		--dpkgopt=force-unsafe-io "${@:4}" "$2" - "${mirrors[@]}" |
		tar -xC "$1" --no-same-owner --exclude='./dev/*'
}

# trixie DIR PACKAGE-LIST [MMDEBSTRAP-OPTION...]
trixie() {
	# shellcheck disable=SC2016
	debian "$1" trixie "$2" \
		--setup-hook='sed -n "1s/ trixie / trixie-backports /p" "$1/etc/apt/sources.list" \
			>"$1/etc/apt/sources.list.d/backports.list"' "${@:3}"
}

# toolchain DIR [MMDEBSTRAP-OPTION...]
toolchain() {
	# shellcheck disable=SC2016
	trixie "$1" build \
		--setup-hook='printf "Package: src:qemu src:seabios\nPin: release n=trixie-backports\n%s\n" \
			"Pin-Priority: 500" >"$1/etc/apt/preferences.d/qemu"' "${@:2}"
}

make_build-root() {
	SERIES=$SERIES toolchain "$1" --customize-hook="$(cat "$TOP/scripts/env/fetch-linux.sh")"
}

make_cross-root() {
	toolchain "$1" --architectures=amd64,arm64 --include="$(packages cross | paste -sd,)"
}

make_guest-root() {
	debian "$1" forky guest
}

# The host cannot run the packages' scripts, so they are only unpacked.
make_arm64-root() {
	debian "$1" forky guest --architectures=arm64 --variant=extract --include='?essential'
	mkdir -p "$1"/{mnt,opt,usr/local/{bin,sbin}}
}

# What the package depends on is downloaded but not installed, so that its test needs no network.
make_debian-root() {
	local release pin
	release=$(cat "$(entry build-root)/opt/linux/release")
	# Backports may have a newer source than this kernel's.
	pin=$(printf 'Package: linux-source-%s\nPin: version %s\nPin-Priority: 500' "$SERIES" \
		"$(head -n 1 "$(entry build-root)/opt/linux/versions")")
	# shellcheck disable=SC2016
	DEPENDS=$(dependencies) RELEASE=$release PIN=$pin trixie "$1" debian \
		--setup-hook='echo "$PIN" >"$1/etc/apt/preferences.d/linux"' \
		--include="linux-image-$release,linux-headers-$release" --skip=cleanup/apt \
		--customize-hook='export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" &&
			apt-get -y --download-only satisfy "$DEPENDS" &&
			apt-get -y --download-only reinstall "linux-image-$RELEASE" "linux-headers-$RELEASE"'
}
