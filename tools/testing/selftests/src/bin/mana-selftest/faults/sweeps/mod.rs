// SPDX-License-Identifier: GPL-2.0

//! Each command and each allocation of each verb, and of probe, goes wrong in turn.

pub mod allocations;
pub mod commands;
mod probe;
mod strike;
mod verbs;
