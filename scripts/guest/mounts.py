# SPDX-License-Identifier: GPL-2.0
"""Puts a writable layer over the guest's root, and mounts the other file systems in it."""
import ctypes
import os

MS_BIND = 4096
libc = ctypes.CDLL(None, use_errno=True)


def check(result, path):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)


def mount(kind, target, source=None, flags=0, options=""):
    os.makedirs(target, exist_ok=True)
    names = [name.encode() for name in (source or kind, target, kind)]
    check(libc.mount(*names, ctypes.c_ulong(flags), options.encode()), target)


mount("tmpfs", "/mnt")
os.mkdir("/mnt/upper")
os.mkdir("/mnt/work")
mount("overlay", "/mnt/root", options="lowerdir=/,upperdir=/mnt/upper,workdir=/mnt/work")
check(libc.pivot_root(b"/mnt/root", b"/mnt/root/mnt"), "/mnt/root")
mount("proc", "/proc")
mount("sysfs", "/sys")
mount("debugfs", "/sys/kernel/debug")
mount("tracefs", "/sys/kernel/tracing")
mount("devtmpfs", "/dev")
mount("devpts", "/dev/pts")
mount("tmpfs", "/dev/shm")
mount("tmpfs", "/tmp")
mount("virtiofs", "/run/host", source="host")
if os.path.isdir("/run/host/share"):
    mount("none", "/share", source="/run/host/share", flags=MS_BIND)
