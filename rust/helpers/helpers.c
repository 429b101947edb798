// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros, which Rust cannot call, as functions; and macros
 * that bindgen cannot evaluate, as constants. The bindings drop the prefixes.
 */

#include "kernel.c"
#include "mana.c"
#include "net.c"
#include "rdma.c"
#include "trace.c"
