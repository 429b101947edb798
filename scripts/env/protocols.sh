#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Runs in the sandbox, and fills /out with the modules of protocols.config that the stock kernel
# lacks, or has without RDMA. Their sources stay as they are.
set -euo pipefail
# shellcheck source=scripts/env/lib.sh
. "$(dirname "$0")/lib.sh"

directories=(drivers/block/rnbd/ drivers/infiniband/ulp/ fs/smb/{client,server,smbdirect}/)
mapfile -t options < <(protocol_options | grep -vxFf /kernel/build/.config)
defines=$(printf '%s\n' "${options[@]}" | sed 's/^/-D/; s/=m$/_MODULE/; s/=y$//' | xargs)

mkdir /tmp/modules
(cd /linux && cp -r --parents "${directories[@]}" fs/{*.h,nls/*.h,smb/common} \
	drivers/scsi/{scsi_priv.h,scsi_transport_srp.c} /tmp/modules)
echo "obj-m := ${directories[*]} drivers/scsi/scsi_transport_srp.o" >/tmp/modules/Kbuild
make -C /kernel/build -j"$(nproc)" M=/tmp/modules KERNELRELEASE="$(cat /kernel/release)" \
	CONFIG_DEBUG_INFO_BTF_MODULES= KCFLAGS="$defines -g0" "${options[@]}" modules
find /tmp/modules -name '*.ko' -exec cp -t /out {} +
