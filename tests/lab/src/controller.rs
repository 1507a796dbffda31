//! Runs decant's controller, `decant run`, against the lab. The controller authenticates as the ServiceAccount that
//! decant ships, so that a missing RBAC rule makes a test fail.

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
    /// The address of the controller's HTTP endpoints. The address is cached, because finding it means reading the
    /// controller's whole log.
    address: OnceLock<String>,
}

impl Lab {
    /// Starts a replica of the controller that connects to `server`, which is the lab's API server or a proxy in front
    /// of the API server.
    pub fn spawn_controller(&self, binary: &Path, server: &str, args: &[&str]) -> Result<Controller> {
        self.spawn_controller_with(None, binary, server, args)
    }

    /// Starts a replica as [`Lab::spawn_controller`] does. If `clock` is given, the replica sees that wall clock
    /// instead of the system's.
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

    /// Starts a replica, and waits until the replica is the leader and has loaded its caches.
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

    /// Sends a GET request to the controller's HTTP endpoint `path`, and returns the status code and the body.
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

    /// Returns the value of a metric series. `series` must be written exactly as `/metrics` exposes it, including the
    /// labels.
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
