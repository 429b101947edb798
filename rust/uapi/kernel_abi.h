/* SPDX-License-Identifier: GPL-2.0 */

/* The kernel's include path comes first, so this is the kernel's copy. */
#include <rdma/mana-abi.h>
