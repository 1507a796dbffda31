//! Two replicas of decant, each behind a proxy, and what can befall them.

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use decant_lab::{
    Lab,
    controller::Controller,
    etcd::Restore,
    history::History,
    objects::{self, NODES, Object},
    process::Signal,
    promises,
    proxy::{Call, Fault, Proxy},
    wait,
    wall_clock::WallClock,
};
use fastrand::Rng;
use serde_json::json;

const LEASE: Duration = Duration::from_secs(3);

/// The control-plane Node that outlasts every round.
pub const ANCHOR: &str = "anchor";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affliction {
    Errors,
    LostReplies,
    StalledRequests,
    StalledWatches,
    SilentConnections,
    Killed,
    Stopped,
    Frozen,
    CutOff,
    ApiServerRestarted,
    EtcdRestored(Restore),
    /// While no controller runs.
    CordonsLifted,
    /// A control-plane peer.
    PeerDown,
    /// The leader's wall clock is set to be ten minutes ahead or behind, and stays so.
    ClockStepped,
    Fleet(FleetFault),
}

/// What befalls the nodes and the workers, rather than decant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FleetFault {
    /// Every Node is unreachable for a moment.
    Blip,
    /// Hosts restart by themselves while they wait for a worker.
    StrayReboots,
    WorkersKilled,
    WorkersDoubled,
}

impl Affliction {
    const LOTS: u8 = 40;

    pub fn draw(rng: &mut Rng) -> Self {
        Self::of_lot(rng.u8(..Self::LOTS))
    }

    pub fn all() -> Vec<Self> {
        let mut all: Vec<_> = (0..Self::LOTS).map(Self::of_lot).collect();
        all.dedup();
        all
    }

    /// Whether the leader is likely to lose its Lease to it.
    pub fn moves_the_lease(self) -> bool {
        !matches!(
            self,
            Self::Errors
                | Self::LostReplies
                | Self::StalledWatches
                | Self::PeerDown
                | Self::ClockStepped
                | Self::Fleet(_)
        )
    }

    fn of_lot(lot: u8) -> Self {
        match lot {
            0..=2 => Self::Errors,
            3..=5 => Self::LostReplies,
            6 => Self::StalledRequests,
            7..=8 => Self::StalledWatches,
            9 => Self::SilentConnections,
            10..=12 => Self::Killed,
            13..=14 => Self::Stopped,
            15..=16 => Self::Frozen,
            17..=18 => Self::CutOff,
            19 => Self::ApiServerRestarted,
            20 => Self::EtcdRestored(Restore::Plain),
            21 => Self::EtcdRestored(Restore::Bumped),
            22..=24 => Self::CordonsLifted,
            25..=27 => Self::PeerDown,
            28..=30 => Self::ClockStepped,
            31..=33 => Self::Fleet(FleetFault::Blip),
            34..=35 => Self::Fleet(FleetFault::StrayReboots),
            36..=37 => Self::Fleet(FleetFault::WorkersKilled),
            _ => Self::Fleet(FleetFault::WorkersDoubled),
        }
    }
}

pub struct Replicas<'a> {
    lab: &'a Lab,
    decant: &'a Path,
    all: Vec<(Proxy, Controller)>,
    /// Each replica's host has its own.
    clocks: [WallClock; 2],
    ending: Ending,
}

/// Which replicas a fault may end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Either,
    /// The first lives through the whole run, so that a leak would show.
    OnlyTheSecond,
}

impl<'a> Replicas<'a> {
    /// The first speaks HTTP/2, and the second HTTP/1.
    pub fn start(lab: &'a Lab, decant: &'a Path, ending: Ending) -> Result<Self> {
        let clocks = [WallClock::new(lab)?, WallClock::new(lab)?];
        let mut replicas = Self { lab, decant, all: Vec::new(), clocks, ending };
        for proxy in [lab.http2_proxy()?, lab.proxy()?] {
            let controller = replicas.spawn(replicas.all.len(), &proxy)?;
            replicas.all.push((proxy, controller));
        }
        Ok(replicas)
    }

    fn spawn(&self, replica: usize, proxy: &Proxy) -> Result<Controller> {
        let flags = [&format!("--lease-duration={LEASE:?}"), "--serve-machines=openshift"];
        let controller =
            self.lab.spawn_controller_with(Some(&self.clocks[replica]), self.decant, &proxy.url, &flags)?;
        controller.await_log("started")?;
        Ok(controller)
    }

    fn await_leader(&self, replica: usize) -> Result<()> {
        wait::until("a replica to lead", || Ok(self.all[replica].1.leads().then_some(())))
    }

    pub fn decant(&self) -> &'a Path {
        self.decant
    }

    pub fn first(&self) -> &Controller {
        &self.all[0].1
    }

    pub fn let_the_first_lead(&mut self) -> Result<()> {
        self.all[1].1.stop()?;
        self.await_leader(0)?;
        self.all[1].1 = self.spawn(1, &self.all[1].0)?;
        Ok(())
    }

    fn let_the_second_lead(&self) -> Result<()> {
        self.all[0].1.signal(Signal::STOP);
        let led = self.await_leader(1);
        self.all[0].1.signal(Signal::CONT);
        led
    }

    /// Runs `work`, which gives decant something to do, with `affliction` before or after it. `crowd` starts more pods.
    pub fn afflict(
        &mut self,
        affliction: Affliction,
        rng: &mut Rng,
        history: &History,
        work: impl Fn() -> Result<()>,
        crowd: impl Fn() -> Result<()>,
    ) -> Result<()> {
        use Affliction::*;
        let leader = if matches!(affliction, Killed | Stopped) && self.ending == Ending::OnlyTheSecond {
            self.let_the_second_lead().map(|()| 1)?
        } else {
            self.all.iter().position(|(_, controller)| controller.leads()).unwrap_or(0)
        };
        let (proxy, controller) = &self.all[leader];
        let mut dice = rng.fork();
        // The length of a fault is the one thing here that is a sleep: it is the experiment, not a wait for a result.
        let (moment, spell) = (Duration::from_millis(rng.u64(..400)), Duration::from_millis(rng.u64(500..2000)));
        let mut sometimes = |one_in: u8, fault: fn(&mut Rng) -> Fault| {
            let mut dice = dice.fork();
            proxy.set_rule(move |_: &Call| if dice.u8(..one_in) == 0 { fault(&mut dice) } else { Fault::None });
        };
        let mut backup = None;
        match affliction {
            Errors => sometimes(5, |dice| Fault::Status([429, 500, 503][dice.usize(..3)])),
            LostReplies => sometimes(4, |_| Fault::LoseReply),
            StalledRequests => sometimes(40, |_| Fault::Stall),
            StalledWatches => {
                proxy.stall_watches(["/nodes?", "/pods?", "/nodedrains?", "/machines?", "watch"][rng.usize(..5)])
            }
            EtcdRestored(how) => backup = Some((self.lab.back_up_etcd()?, how)),
            PeerDown => self.set_anchor("Unknown")?,
            _ => {}
        }
        work()?;
        let comes_midway = matches!(
            affliction,
            SilentConnections | Killed | Stopped | Frozen | CutOff | ApiServerRestarted | ClockStepped
        );
        sleep(if comes_midway { moment } else { spell });
        match affliction {
            Errors | LostReplies | StalledRequests | StalledWatches | Fleet(_) => {}
            ClockStepped => {
                self.clocks[leader].set_ahead(if rng.bool() { 10 } else { -10 })?;
                sleep(spell);
            }
            SilentConnections => proxy.silence_open_connections(),
            Killed | Stopped => {
                controller.signal(if affliction == Killed { Signal::KILL } else { Signal::TERM });
                controller.wait()?;
                self.all[leader].1 = self.spawn(leader, proxy)?;
            }
            Frozen => {
                controller.signal(Signal::STOP);
                sleep(LEASE + spell);
                controller.signal(Signal::CONT);
            }
            CutOff => {
                proxy.set_rule(|_| Fault::Refuse);
                proxy.stall_watches("");
                sleep(LEASE + spell);
            }
            ApiServerRestarted | EtcdRestored(_) => {
                // decant is let back in only once the witnesses are watching again.
                self.all.iter().for_each(|(proxy, _)| proxy.set_rule(|_| Fault::Refuse));
                // A restore takes part of the history with it.
                promises::check(history, &[])?;
                if let Some((backup, how)) = backup {
                    self.lab.restore_etcd(backup, how)?;
                    history.changes()?;
                    work()?;
                } else {
                    self.lab.compact_etcd()?;
                    self.lab.stop_api_server();
                    self.lab.start_api_server()?;
                }
                history.changes()?;
            }
            CordonsLifted => self.lift_cordons_unseen(crowd, spell)?,
            PeerDown => {
                sleep(LEASE);
                self.set_anchor("True")?;
            }
        }
        for (proxy, controller) in &self.all {
            proxy.heal();
            ensure!(controller.exit_status().is_none(), "a replica ended by itself:\n{}", controller.log());
        }
        Ok(())
    }

    fn set_anchor(&self, ready: &str) -> Result<()> {
        let status = json!({"status": {"conditions": [objects::ready(ready)]}});
        self.lab.api.patch(&format!("{NODES}/{ANCHOR}/status"), &status).map(drop)
    }

    fn lift_cordons_unseen(&mut self, crowd: impl Fn() -> Result<()>, spell: Duration) -> Result<()> {
        let spared = usize::from(self.ending == Ending::OnlyTheSecond);
        self.all[spared..].iter().try_for_each(|(_, controller)| controller.stop())?;
        for (_, controller) in &self.all[..spared] {
            controller.signal(Signal::STOP);
            // What it had sent has landed by then, and its Lease has run out.
            sleep(LEASE);
        }
        for node in self.lab.api.list(NODES)? {
            let added = node["metadata"]["annotations"]["decant.dev/added"].as_str().unwrap_or_default();
            let taints: Vec<_> =
                node.each("/spec/taints").iter().filter(|taint| taint["key"] != "decant.dev/cordoned").collect();
            if added.contains("unschedulable") {
                self.lab.api.patch(&node.path(), &json!({"spec": {"unschedulable": false}}))?;
            } else if added.contains("cordon-taint") {
                self.lab.api.patch(&node.path(), &json!({"spec": {"taints": taints}}))?;
            }
        }
        crowd()?;
        sleep(spell);
        self.all[..spared].iter().for_each(|(_, controller)| controller.signal(Signal::CONT));
        for replica in spared..self.all.len() {
            self.all[replica].1 = self.spawn(replica, &self.all[replica].0)?;
        }
        Ok(())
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
