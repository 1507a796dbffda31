//! Two replicas of decant, each behind a proxy, and what can befall them.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::{
    Lab,
    controller::Controller,
    history::History,
    process::Signal,
    proxy::{Call, Fault, Proxy},
};

const LEASE: Duration = Duration::from_secs(3);

pub struct Replicas<'a> {
    lab: &'a Lab,
    decant: &'a Path,
    all: Vec<(Proxy, Controller)>,
}

impl<'a> Replicas<'a> {
    pub fn start(lab: &'a Lab, decant: &'a Path) -> Result<Self> {
        let mut replicas = Self { lab, decant, all: Vec::new() };
        for _ in 0..2 {
            let proxy = lab.proxy()?;
            let controller = replicas.spawn(&proxy)?;
            replicas.all.push((proxy, controller));
        }
        Ok(replicas)
    }

    fn spawn(&self, proxy: &Proxy) -> Result<Controller> {
        let controller =
            self.lab.spawn_controller(self.decant, &proxy.url, &[&format!("--lease-duration={LEASE:?}")])?;
        controller.await_log("started")?;
        Ok(controller)
    }

    /// Runs `work`, which gives decant something to do, with one fault before or after it. Returns the fault's name.
    pub fn afflict(
        &mut self,
        rng: &mut Rng,
        history: &History,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<&'static str> {
        let leads = |(_, controller): &(Proxy, Controller)| {
            controller.metric("decant_leader").is_ok_and(|leads| leads == Some(1.))
        };
        let leader = self.all.iter().position(leads).unwrap_or(0);
        let (proxy, controller) = &self.all[leader];
        let (kind, mut dice) = (rng.u8(..20), rng.fork());
        // The length of a fault is the one thing here that is a sleep: it is the experiment, not a wait for a result.
        let (moment, spell) = (Duration::from_millis(rng.u64(..400)), Duration::from_millis(rng.u64(500..2000)));
        let mut sometimes = |one_in: u8, fault: fn(&mut Rng) -> Fault| {
            let mut dice = dice.fork();
            proxy.set_rule(move |_: &Call| if dice.u8(..one_in) == 0 { fault(&mut dice) } else { Fault::None });
        };
        match kind {
            0..=2 => sometimes(5, |dice| Fault::Status([429, 500, 503][dice.usize(..3)])),
            3..=5 => sometimes(4, |_| Fault::LoseReply),
            6 => sometimes(40, |_| Fault::Stall),
            7..=9 => proxy.stall_watches(["/nodes?", "/pods?", "/nodedrains?", "/machines?", "watch"][rng.usize(..5)]),
            _ => {}
        }
        work()?;
        std::thread::sleep(if kind <= 9 { spell } else { moment });
        let name = match kind {
            0..=2 => "errors",
            3..=5 => "lost replies",
            6 => "stalled requests",
            7..=9 => "stalled watches",
            10..=14 => {
                controller.signal(if kind <= 12 { Signal::KILL } else { Signal::TERM });
                controller.wait()?;
                self.all[leader].1 = self.spawn(proxy)?;
                if kind <= 12 { "killed" } else { "stopped" }
            }
            15 | 16 => {
                controller.signal(Signal::STOP);
                std::thread::sleep(LEASE + spell);
                controller.signal(Signal::CONT);
                "frozen"
            }
            17 | 18 => {
                proxy.set_rule(|_| Fault::Refuse);
                proxy.stall_watches("");
                std::thread::sleep(LEASE + spell);
                "cut off"
            }
            _ => {
                // decant is let back in only once the witnesses are watching again.
                self.all.iter().for_each(|(proxy, _)| proxy.set_rule(|_| Fault::Refuse));
                history.changes()?;
                self.lab.compact_etcd()?;
                self.lab.stop_api_server();
                self.lab.start_api_server()?;
                history.changes()?;
                "API server restarted"
            }
        };
        for (proxy, controller) in &self.all {
            proxy.heal();
            ensure!(controller.exit_status().is_none(), "a replica ended by itself:\n{}", controller.log());
        }
        Ok(name)
    }

    pub fn last_words(&self) -> String {
        let tail = |(_, controller): &(Proxy, Controller)| {
            let log = controller.log();
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(12)..].join("\n")
        };
        self.all.iter().map(tail).collect::<Vec<_>>().join("\n\n")
    }
}
