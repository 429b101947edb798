#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The half of scripts/vm that runs in the sandbox: the model, the file servers and QEMU.
# The guest sees /guest as its root, and trades files with this script in /host/vm.
set -euo pipefail

# Seconds without a heartbeat after which the guest counts as hung.
SILENCE=120
vm=/host/vm

fail() {
	{
		echo "vm: $1. The end of the guest's console, and the host's log:"
		tail -n 200 /tmp/console
		cat /tmp/host.log
	} >&2
	exit 125
}

serve() {
	local functions=() sockets=(/tmp/root /tmp/host /tmp/simctl) n socket address
	for ((n = 0; n < ADAPTERS; n++)); do
		functions+=(--socket "/tmp/mana$n")
		sockets+=("/tmp/mana$n")
		address='{"type": "unix", "path": "/tmp/mana'$n'"}'
		devices+=(-device '{"driver": "vfio-user-pci", "addr": "1'"$n"'.0", "socket": '"$address}")
	done
	/src/build/bin/manasim "${functions[@]}" --control /tmp/simctl --device "/device/$DEVICE" \
		${PORTS:+--ports "$PORTS"} || touch /tmp/model-failed &
	export_directory root /guest --cache always "${access[@]}"
	export_directory host /host --cache auto
	virtio virtio-serial-pci
	for socket in "${sockets[@]}"; do
		for ((n = 0; n < 1000; n++)); do
			[ -S "$socket" ] && break
			sleep 0.02
		done
	done
}

export_directory() {
	/usr/libexec/virtiofsd --socket-path "/tmp/$1" --shared-dir "$2" --sandbox none \
		--no-announce-submounts --inode-file-handles=never --log-level error "${@:3}" &
	devices+=(-chardev "socket,id=$1,path=/tmp/$1")
	virtio "vhost-user-fs-pci,chardev=$1,tag=$1"
}

# The guest can sleep only if its virtio devices keep their state, which takes a PCIe port.
virtio() {
	local port=port${#devices[@]}
	devices+=(-device "pcie-root-port,id=$port,chassis=${#devices[@]},hotplug=off"
		-device "$1,bus=$port,x-pcie-pm-no-soft-reset=on")
}

# /dev/kvm can exist without hardware support, and then runs only kernels that were built for it.
kvm_works() {
	grep -qwE 'vmx|svm' /proc/cpuinfo &&
		timeout 10 qemu-system-x86_64 -accel kvm -cpu host -nodefaults -display none \
			-no-reboot -boot reboot-timeout=0 2>/dev/null
}

x86_64() {
	emulator=(qemu-system-x86_64 -M q35 -accel 'tcg,thread=multi' -cpu 'Nehalem,+rdrand')
	if [ "$ACCEL" = kvm ] && kvm_works; then
		emulator=(qemu-system-x86_64 -M q35 -accel kvm -cpu host)
	fi
	# TCG drops its translation of an instruction before it stores to it, so another CPU can translate
	# the int3 of a patch anew, and keep it. Boot patches code that every CPU runs all the time, so
	# the other CPUs wait for the guest's init.
	cmdline="console=ttyS0 maxcpus=1"
	# The guest shares the host's TSC, and calibrates it wrongly while the host is busy.
	cmdline+=" tsc=reliable no_timer_check"
	cmdline+=" tsc_early_khz=$(awk '/^bogomips/ { print int($3 * 500); exit }' /proc/cpuinfo)"
}

# The ITS of a GICv3 gives MSI-X. Later cores have pointer authentication, which is slow to emulate.
arm64() {
	emulator=(qemu-system-aarch64 -M 'virt,gic-version=3' -accel 'tcg,thread=multi' -cpu neoverse-n1)
	cmdline=console=ttyAMA0
}

qemu() {
	local emulator cmdline
	if [ "$KERNEL" = arm64 ]; then arm64; else x86_64; fi
	cmdline+=" loglevel=5 panic=-1 oops=panic log_buf_len=4M mitigations=off"
	# TCG does not see virtiofsd write to a page, and would keep its translation of the code that was
	# there before. Clearing the page drops that. Debian's kernel does so by default.
	cmdline+=" init_on_alloc=1"
	[ "$POLICY" = inherit ] || emulator=(chrt --batch 0 "${emulator[@]}")
	exec "${emulator[@]}" -nodefaults -display none -no-reboot -smp "$CPUS" \
		-m 4G -M memory-backend=ram -object memory-backend-memfd,id=ram,size=4G,share=on \
		-kernel /kernel/vmlinuz -serial file:/tmp/console "${devices[@]}" \
		-chardev socket,id=simctl,path=/tmp/simctl \
		-device virtserialport,chardev=simctl,name=simctl "$@" \
		-append "$cmdline root=root rootfstype=virtiofs init=/usr/local/sbin/init ${SYSTEM:+rw SYSTEM=1}"
}

supervise() {
	local beat
	until [ -e $vm/status ]; do
		beat=$(stat -c %Y $vm/heartbeat)
		kill -0 "$1" 2>/dev/null || [ -e $vm/status ] || echo "the guest crashed"
		[ ! -e /tmp/model-failed ] || echo "the model failed"
		((EPOCHSECONDS - beat < SILENCE)) || echo "the guest hung"
		[ ! -e $vm/command ] || ((SECONDS < TIMEOUT)) || echo "no result after $TIMEOUT s"
		sleep 0.2
	done | head -n 1
}

mkdir -p $vm
touch $vm/{stdout,stderr} /tmp/console
# On a busy host the debug kernel takes minutes to reach its first heartbeat.
touch -d '8 minutes' $vm/heartbeat
if [ -v SYSTEM ]; then
	access=()
	echo udev >$vm/driver
else
	access=(--readonly)
	echo "$DRIVER" >$vm/driver
	touch "/guest/opt/lib/modules/$(cat /kernel/release)"/modules.{order,builtin,builtin.modinfo}
	depmod -b /guest/opt "$(cat /kernel/release)"
fi
devices=()
serve </dev/null &>/tmp/host.log

if (($#)); then
	printf '%s\0' "$@" >$vm/command
	qemu </dev/null &>>/tmp/host.log &
else
	stty size >$vm/size 2>/dev/null || true
	qemu -chardev stdio,id=shell,signal=off -device virtconsole,chardev=shell <&0 2>>/tmp/host.log &
fi
machine=$!
tail -s 0.1 --pid $machine -c +1 -f $vm/stdout &
relays=($!)
tail -s 0.1 --pid $machine -c +1 -f $vm/stderr >&2 &
relays+=($!)

trouble=$(supervise $machine) || true
[ ! -e /tmp/model-failed ] || trouble=${trouble:-the model failed}
kill $machine 2>/dev/null || true
wait $machine "${relays[@]}" || true
[ -z "$trouble" ] || fail "$trouble"
exit "$(cat $vm/status)"
