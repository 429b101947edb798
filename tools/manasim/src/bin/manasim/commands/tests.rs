// SPDX-License-Identifier: GPL-2.0

//! The checks on commands, seen from the wire.
