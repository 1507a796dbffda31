//! This module builds a container image from the host's busybox binary. The end-to-end test uses the image for pod
//! sandboxes and workloads, so that the test needs no registry.

use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;
use sha2::{Digest, Sha256};

pub const IMAGE: &str = "localhost/busybox:e2e";

/// Returns the image as a tar archive in the format that `docker save` writes.
pub fn archive() -> Result<Vec<u8>> {
    let program = fs::read(super::host::find_program("busybox").context("no busybox")?)?;
    let layer = tar(&[("busybox", &program)])?;
    let digest: String = Sha256::digest(&layer).iter().map(|byte| format!("{byte:02x}")).collect();
    let config = json!({
        "os": "linux",
        "architecture": if env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" },
        "config": {"Cmd": ["/busybox", "sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    tar(&[
        ("layer.tar", &layer),
        ("config.json", config.to_string().as_bytes()),
        ("manifest.json", manifest.to_string().as_bytes()),
    ])
}

fn tar(files: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, *contents)?;
    }
    Ok(archive.into_inner()?)
}
