//! Runs a real Prometheus on loopback, with TLS. This Prometheus scrapes nothing, and its alert fires when a test says
//! so.

use std::{path::PathBuf, process::Command, sync::Arc};

use anyhow::Result;
use serde_json::json;

use crate::{
    Lab,
    binaries::Package,
    control_plane::free_port,
    process::{Process, Sandbox, Signal},
    wait,
};

pub struct Prometheus {
    pub url: String,
    /// The file with the certificate of the CA that signed Prometheus's serving certificate.
    pub ca_file: PathBuf,
    command: Command,
    process: Option<Process>,
    sandbox: Arc<Sandbox>,
}

impl Prometheus {
    /// Configures a Prometheus without starting it. Call [`Prometheus::start`] to start the process.
    pub fn new(lab: &Lab) -> Result<Self> {
        let (sandbox, address) = (lab.sandbox.clone(), format!("127.0.0.1:{}", free_port()));
        let config = json!({"global": {"evaluation_interval": "1s"}, "rule_files": [sandbox.path("alerts.json")]});
        let tls =
            json!({"tls_server_config": {"cert_file": sandbox.path("tls.crt"), "key_file": sandbox.path("tls.key")}});
        let mut command = Command::new(Package::Prometheus.find()?.join("prometheus"));
        command.env_clear().arg(format!("--web.listen-address={address}"));
        command.arg("--config.file").arg(sandbox.write("prometheus.json", config.to_string())?);
        command.arg("--web.config.file").arg(sandbox.write("web.json", tls.to_string())?);
        command.arg("--storage.tsdb.path").arg(sandbox.path("tsdb"));
        let (url, ca_file) = (format!("https://{address}"), sandbox.path("ca.crt"));
        let prometheus = Self { url, ca_file, command, process: None, sandbox };
        prometheus.set_firing(false).map(|()| prometheus)
    }

    pub fn start(&mut self) -> Result<()> {
        let process = self.process.insert(self.sandbox.spawn("prometheus", &mut self.command)?);
        wait::until("Prometheus to start", || Ok(process.log().contains("Server is ready").then_some(())))
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.iter().for_each(|process| process.signal(signal));
    }

    /// Makes the critical alert `DiskOnFire` start or stop firing. The change takes effect within a few seconds.
    pub fn set_firing(&self, is_firing: bool) -> Result<()> {
        let expr = if is_firing { "vector(1)" } else { "vector(1) > 1" };
        let alert = json!({"alert": "DiskOnFire", "expr": expr, "labels": {"severity": "critical"}});
        self.sandbox.write("alerts.json", json!({"groups": [{"name": "lab", "rules": [alert]}]}).to_string())?;
        self.signal(Signal::HUP);
        Ok(())
    }
}
