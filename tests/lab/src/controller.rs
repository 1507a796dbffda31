//! `decant run`, as the shipped ServiceAccount, so that a missing RBAC rule shows.

use std::{ops::Deref, path::Path, sync::OnceLock};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::{
    Lab,
    objects::Object,
    process::{Process, Signal},
    wait,
    wall_clock::WallClock,
};

pub struct Controller {
    process: Process,
    /// Where it listens. Finding that reads its whole log.
    address: OnceLock<String>,
}

impl Lab {
    /// Starts a replica that reaches the lab through `server`.
    pub fn spawn_controller(&self, binary: &Path, server: &str, args: &[&str]) -> Result<Controller> {
        self.spawn_controller_with(None, binary, server, args)
    }

    /// The same, with a wall clock of its own if one is given.
    pub fn spawn_controller_with(
        &self,
        clock: Option<&WallClock>,
        binary: &Path,
        server: &str,
        args: &[&str],
    ) -> Result<Controller> {
        let kubeconfig = self.kubeconfig_for(server, &self.account_token("decant-system", "decant")?)?;
        let mut command = self.command(binary, &kubeconfig);
        command.args(["run", "--listen=127.0.0.1:0", "--log-format=json"]).args(args);
        clock.into_iter().for_each(|clock| clock.apply_to(&mut command));
        self.sandbox.spawn("decant", &mut command).map(|process| Controller { process, address: OnceLock::new() })
    }

    /// Starts a replica, and waits until it leads.
    pub fn run_controller(&self, binary: &Path, args: &[&str]) -> Result<Controller> {
        let controller = self.spawn_controller(binary, &self.server, args)?;
        controller.await_log("watching")?;
        Ok(controller)
    }
}

impl Controller {
    pub fn entries(&self) -> Vec<Value> {
        self.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn await_log(&self, message: &str) -> Result<Value> {
        let found = wait::until(&format!("decant to log {message:?}"), || {
            let ended = self.exit_status();
            match (self.entries().into_iter().find(|entry| entry["message"] == message), ended) {
                (None, Some(status)) => bail!("decant ended with {status}"),
                (found, _) => Ok(found),
            }
        });
        found.with_context(|| self.log())
    }

    /// The status and body of one of its endpoints.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        let address = match self.address.get() {
            Some(address) => address,
            None => {
                let started = self.await_log("started")?;
                self.address.get_or_init(|| started.text("/listen").to_owned())
            }
        };
        let url = format!("http://{address}{path}");
        let request = ureq::get(url).config().http_status_as_error(false).proxy(None);
        let mut response = request.timeout_global(Some(wait::PATIENCE)).build().call()?;
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    }

    pub fn leads(&self) -> bool {
        self.metric("decant_leader").is_ok_and(|leads| leads == Some(1.))
    }

    pub fn stop(&self) -> Result<()> {
        self.signal(Signal::TERM);
        self.wait().map(drop)
    }

    /// The value of a series, written as it is exposed.
    pub fn metric(&self, series: &str) -> Result<Option<f64>> {
        let (_, metrics) = self.get("/metrics")?;
        Ok(metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()))
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
