// SPDX-License-Identifier: GPL-2.0

//! Generates the bindings to libibverbs and to the uverbs ABI.

use std::{env, path::PathBuf, process::Command};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let status = Command::new("bindgen")
        .args(["bindings.h", "--rust-target=1.85", "--rust-edition=2024"])
        .args([
            "--with-derive-default",
            "--no-prepend-enum-name",
            "--no-doc-comments",
        ])
        .args(["--no-layout-tests", "--wrap-unsafe-ops"])
        .arg("--allowlist-function=(_*ibv|rdma)_.*")
        .arg("--allowlist-type=(ibv|ib_uverbs|uverbs|mana_ib|rdma_driver|udmabuf)_.*")
        .arg("--allowlist-var=(IBV|IB_USER|IB_UVERBS|UVERBS|RAI)_.*")
        .args(["--wrap-static-fns", "--wrap-static-fns-path"])
        .arg(out.join("inline"))
        .arg("--output")
        .arg(out.join("bindings.rs"))
        .status()
        .expect("bindgen is installed");
    assert!(status.success(), "bindgen failed");

    cc::Build::new()
        .file(out.join("inline.c"))
        .include(".")
        .warnings(false)
        .compile("inline");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-link-lib=rdmacm");
    println!("cargo::rerun-if-changed=bindings.h");
    println!("cargo::rerun-if-changed=../../include/uapi/rdma/mana-abi.h");
}
