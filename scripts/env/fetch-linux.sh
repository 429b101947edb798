# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# An mmdebstrap hook: unpacks the newest cloud kernel of the series, with its source, in /opt/linux.
set -eu
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
# The signed image decides, as it is published some time after its source.
image=$(apt-cache pkgnames "linux-binary-$SERIES." | grep '+deb13-cloud-amd64$' | sort -V | tail -n 1)
release=${image#linux-binary-}
version=$(apt-cache policy "$image" | sed -n 's/^ *Candidate: //p')
mkdir -p "$1/opt/linux"
cd "$1/opt/linux"
apt-get -o APT::Sandbox::User=root download "linux-source-$SERIES=$version" \
	"linux-binary-$release=$version" "linux-modules-$release=$version" \
	"linux-headers-$release=$version"
for package in *.deb; do
	dpkg-deb -x "$package" .
	rm "$package"
done
echo "$release" >release
{ echo "$version" && dpkg-query --root="$1" -W rustc bindgen gcc clang; } >versions
